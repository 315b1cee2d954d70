"""Draws as chains: repeats, autocorrelation, and blocks that are nearly independent."""
