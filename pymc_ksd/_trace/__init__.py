"""Labels and groups. Only this package knows ArviZ's two containers."""
