"""The target's modes: those that the draws reached, and those that they missed."""
