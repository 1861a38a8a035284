"""Ground truth by randomised training."""

from aftertaste.planting.run import Planted, deduplicate, plant
from aftertaste.planting.training import Dose

__all__ = ["Dose", "Planted", "deduplicate", "plant"]
