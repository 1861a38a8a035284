"""Ground truth by randomised training."""

from aftertaste.commands.plant.run import Planted, deduplicate, plant
from aftertaste.commands.plant.training import Dose

__all__ = ["Dose", "Planted", "deduplicate", "plant"]
