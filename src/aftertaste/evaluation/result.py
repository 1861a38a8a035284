"""What `evaluate` returns."""

from dataclasses import asdict, dataclass
from typing import Any

from aftertaste.evaluation.matching import RowCounts
from aftertaste.stats.metrics import Measures

FORMAT_VERSION = 1
REFERENCES = ("loss", "min_k", "pac", "calibrated_probs", "sersem")
"""The attacks of the competition's first edition, which novelty is measured against."""


@dataclass(frozen=True)
class Evaluation:
    attacks: dict[str, Measures]
    """By score column."""
    by_language: dict[str, dict[str, Measures]]
    """By language, then by score column. Languages with one class are absent."""
    references: tuple[str, ...]
    rows: RowCounts
    notes: tuple[str, ...]
    """What was left out, and what limits these figures."""

    @property
    def inflated(self) -> bool:
        return self.rows.fitted_included > 0

    def conventions(self) -> dict[str, str]:
        """How the figures are to be read. It is shown wherever they are."""
        against = f"References: {', '.join(self.references)}."
        if not self.references:
            against = (
                f"The table has no reference ({', '.join(REFERENCES)}), so novelty equals the "
                "TPR, and it and the score are upper bounds."
            )
        return {
            "novelty": "Score is (AUC + novelty) / 2. Novelty is our reading of the competition's, "
            f"not the official formula. {against}",
            "ties": "Ties count half in AUC; a member tied with the 1% threshold is not detected.",
            "missing": "Missing scores rank below every score, tied with each other.",
        }

    def to_dict(self) -> dict[str, Any]:
        """What `aftertaste evaluate --json` prints."""
        return {
            "format_version": FORMAT_VERSION,
            "attacks": {
                name: asdict(overall)
                | {"by_language": {k: asdict(v[name]) for k, v in self.by_language.items()}}
                for name, overall in self.attacks.items()
            },
            "novelty_references": list(self.references),
            "rows": asdict(self.rows),
            "inflated": self.inflated,
            "conventions": self.conventions(),
            "notes": list(self.notes),
        }
