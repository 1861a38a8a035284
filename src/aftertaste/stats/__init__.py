"""Metrics, cross-validation, linear models and the text classifier.

Import from the submodules. Each imports the slow parts of SciPy and scikit-learn only when it fits
a model, so that scoring with a stored detector starts quickly.
"""
