"""Create ground truth for membership inference by training a model on a random half of a corpus."""

from aftertaste.commands.plant.run import Planted, deduplicate, plant
from aftertaste.commands.plant.training import Dose

__all__ = ["Dose", "Planted", "deduplicate", "plant"]
