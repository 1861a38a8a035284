"""Scores measured against labels: AUC, low-FPR rates, novelty, paired tests, tables and plots."""

from aftertaste.commands.evaluate.result import AttackMeasures, Evaluation
from aftertaste.commands.evaluate.run import evaluate
from aftertaste.stats.metrics import Measures

__all__ = ["AttackMeasures", "Evaluation", "Measures", "evaluate"]
