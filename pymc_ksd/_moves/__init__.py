"""Moves that leave the target unchanged, and the walkers that are built from them."""
