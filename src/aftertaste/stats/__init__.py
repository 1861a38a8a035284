"""Metrics, folds, linear models and the text classifier, which every command shares.

Import from the submodules. Each loads the heavy parts of SciPy and scikit-learn only when it fits
something, so that scoring with a stored detector starts quickly.
"""
