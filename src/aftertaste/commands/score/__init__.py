"""The `score` and `trace` functions."""
