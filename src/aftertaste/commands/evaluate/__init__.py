"""Evaluating scores against labels: AUC, TPR at low FPR, novelty, paired tests and plots."""

from aftertaste.commands.evaluate.result import AttackMeasures, Evaluation
from aftertaste.commands.evaluate.run import evaluate
from aftertaste.stats.metrics import Measures

__all__ = ["AttackMeasures", "Evaluation", "Measures", "evaluate"]
