"""Plumbing that every layer uses: errors, atomic writes, plugins, progress bars and run records."""
