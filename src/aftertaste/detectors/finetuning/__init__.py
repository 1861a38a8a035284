"""The PyTorch side of the part `finetune`: its `network`, and the `trainer` for it."""
