"""Tables, charts and shaded source code, for terminals, notebooks and reports."""
