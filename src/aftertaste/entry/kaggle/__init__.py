"""Building the Kaggle notebook, and finding its inputs when it runs there."""
