"""Scores measured against labels: AUC, low-FPR rates, novelty, paired tests, tables and plots."""

from aftertaste.evaluation.result import AttackMeasures, Evaluation
from aftertaste.evaluation.run import evaluate
from aftertaste.stats.metrics import Measures

__all__ = ["AttackMeasures", "Evaluation", "Measures", "evaluate"]
