"""The Stein kernel on arrays: preconditioning, and the one pass over pairs of draws."""
