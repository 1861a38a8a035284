"""Finding, loading and identifying a model and its tokenizer."""
