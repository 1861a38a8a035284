"""`score` and `trace`."""
