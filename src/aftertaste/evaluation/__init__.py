"""AUC, low-FPR rates, novelty, intervals and plots."""

from aftertaste.evaluation.result import Evaluation
from aftertaste.evaluation.run import evaluate
from aftertaste.stats.metrics import Measures

__all__ = ["Evaluation", "Measures", "evaluate"]
