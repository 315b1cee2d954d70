"""Try every distribution, transform and Bambi family that is installed."""
