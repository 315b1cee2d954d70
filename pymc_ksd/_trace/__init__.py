"""Containers, labels, stored groups, tables and words. Only this package knows ArviZ's traces."""
