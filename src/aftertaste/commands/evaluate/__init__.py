"""Evaluating scores against labels: AUC, TPR at low FPR, novelty, paired tests and plots."""

from aftertaste.commands.evaluate.result import Evaluation
from aftertaste.commands.evaluate.run import evaluate

__all__ = ["Evaluation", "evaluate"]
