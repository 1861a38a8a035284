"""Utilities for every layer: errors, atomic writes, plugins, progress bars and run records."""
