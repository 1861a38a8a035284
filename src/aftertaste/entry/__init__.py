"""The competition entry: the Kaggle notebook, and the run that it makes within a budget.

Nothing here imports torch until a complete submission is on disk.
"""

from aftertaste.entry.kaggle.build import entry_build
from aftertaste.entry.run import Submission, entry_run

__all__ = ["Submission", "entry_build", "entry_run"]
