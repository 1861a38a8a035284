"""Everything that an audit reads and checks before a model is loaded. Start at `reading`."""
