"""What `evaluate` returns."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from aftertaste.commands.evaluate import plot, tables
from aftertaste.render.display import data_frame, html_figure, html_note, html_output
from aftertaste.stats.metrics import REFERENCES, Measures

if TYPE_CHECKING:
    import pandas
    from matplotlib.figure import Figure

FORMAT_VERSION = 1
UNKNOWN = "unknown"
"""The group of the rows whose language or length isn't known."""


@dataclass(frozen=True)
class RowCounts:
    """How many rows were evaluated, and how many were left out for each reason."""

    members: int
    non_members: int
    unlabelled: int
    """Rows of scores whose label is empty."""
    only_in_scores: int
    only_in_labels: int
    fitted_left_out: int
    fitted_included: int
    """Evaluated rows that the detector was fitted on. Any at all inflate its figures."""


@dataclass(frozen=True)
class AttackMeasures(Measures):
    """One score column's figures on one set of rows. What wasn't measured is None."""

    tpr_at: dict[str, float] = field(hash=False)
    """By false-positive rate, written as in "0.05"."""
    tpr_at_low: dict[str, float] = field(hash=False)
    tpr_at_high: dict[str, float] = field(hash=False)
    auc_gain: float | None = None
    """The AUC less that of the column `against`, by DeLong's paired test."""
    auc_gain_low: float | None = None
    auc_gain_high: float | None = None
    auc_gain_p: float | None = None
    auc_gain_p_holm: float | None = None
    """Adjusted for testing all the other columns against that one."""
    auc_added: float | None = None
    """The out-of-fold AUC of all the columns combined, less that without this one. Overall only."""
    auc_added_low: float | None = None
    auc_added_high: float | None = None


@dataclass(frozen=True)
class OutOfFold:
    """The figures of a classifier that `evaluate` fitted, on rows that it was not fitted on."""

    auc: float
    auc_low: float
    auc_high: float
    tpr_at_1pct_fpr: float
    rows: int


@dataclass(frozen=True, eq=False)
class Detections:
    """Which columns detect which members at a 1% false-positive rate."""

    ids: np.ndarray
    """The members that any column detects."""
    columns: tuple[str, ...]
    found: np.ndarray
    """A row for each id and a column for each score column."""

    def _by_any(self, columns: Sequence[str], but: str) -> np.ndarray:
        """True for the ids that any of `columns` detects, apart from the column `but`."""
        chosen = [name in columns and name != but for name in self.columns]
        return self.found[:, chosen].sum(axis=1) > 0

    def missed_by(self, others: Sequence[str]) -> dict[str, list[str]]:
        """For each column, the ids that it detects and none of the `others` does."""
        return {
            name: self.ids[found & ~self._by_any(others, but=name)].tolist()
            for name, found in zip(self.columns, self.found.T, strict=True)
        }


@dataclass(frozen=True)
class Evaluation:
    """Every score column's figures. In a notebook, it shows itself as tables and plots."""

    attacks: dict[str, AttackMeasures]
    """By score column."""
    by_language: dict[str, dict[str, AttackMeasures]]
    """By language, then by score column. Languages with one class are absent."""
    references: tuple[str, ...]
    rows: RowCounts
    notes: tuple[str, ...]
    """What was left out, and what limits these figures."""
    by_length: dict[str, dict[str, AttackMeasures]]
    """By quartile of length, such as "120-480", then by score column."""
    length_unit: str | None
    """Either "tokens" or "characters"; None when no length is known."""
    against: str | None
    negated: tuple[str, ...]
    """The columns in which lower was taken to mean member."""
    combined: OutOfFold | None
    """A linear combination of all the columns."""
    length_only: OutOfFold | None
    text_only: OutOfFold | None
    detections: Detections = field(compare=False, repr=False)
    roc_curves: dict[str, tuple[np.ndarray, np.ndarray]] = field(compare=False, repr=False)
    """Each column's false- and true-positive rates, thinned to what a picture can show."""

    @property
    def inflated(self) -> bool:
        return self.rows.fitted_included > 0

    @property
    def found_alone(self) -> dict[str, list[str]]:
        """For each column, the ids of the members that no other column detects."""
        return self.detections.missed_by(self.detections.columns)

    @property
    def missed_by_references(self) -> dict[str, list[str]]:
        """For each column, the ids of the members that it detects and no other reference does."""
        return self.detections.missed_by(self.references)

    def conventions(self) -> dict[str, str]:
        """How the figures are to be read. It is shown wherever they are."""
        references = f"References: {', '.join(self.references)}."
        if not self.references:
            references = (
                f"No column is a reference (by default {', '.join(REFERENCES)}), so novelty equals "
                "the TPR, and it and the score are upper bounds."
            )
        return {
            "novelty": "Score is (AUC + novelty) / 2. Novelty is our reading of the competition's, "
            f"not the official formula. {references}",
            "ties": "Ties count half in AUC; a member tied with the threshold is not detected.",
            "missing": "Missing scores rank below every score, tied with each other.",
        }

    def to_dict(self) -> dict[str, Any]:
        """What `aftertaste evaluate --json` prints."""

        def measured(measures: AttackMeasures) -> dict[str, Any]:
            return {key: value for key, value in asdict(measures).items() if value is not None}

        alone, new = self.found_alone, self.missed_by_references
        return {
            "format_version": FORMAT_VERSION,
            "attacks": {
                name: {
                    **measured(overall),
                    "by_language": {k: measured(v[name]) for k, v in self.by_language.items()},
                    "by_length": {k: measured(v[name]) for k, v in self.by_length.items()},
                    "missed_by_references": len(new[name]),
                    "found_alone": alone[name],
                }
                for name, overall in self.attacks.items()
            },
            "against": self.against,
            "negated": list(self.negated),
            "combined": self.combined and asdict(self.combined),
            "length_only": self.length_only and asdict(self.length_only),
            "text_only": self.text_only and asdict(self.text_only),
            "length_unit": self.length_unit,
            "novelty_references": list(self.references),
            "rows": asdict(self.rows),
            "inflated": self.inflated,
            "conventions": self.conventions(),
            "notes": list(self.notes),
        }

    def to_pandas(self, by: str | None = None) -> "pandas.DataFrame":
        """Every figure, in a row for each column, or for each column and "language" or "length"."""
        return data_frame(tables.flat_columns(self, by))

    def to_csv(self, by: str | None = None) -> str:
        """The rows of `to_pandas`, as text."""
        return tables.csv_text(tables.flat_columns(self, by))

    def to_markdown(self, by: str | None = None) -> str:
        """The main table, or tables of AUC and TPR `by` "language" or "length"."""
        return "\n".join(table.markdown() for table in tables.for_a_paper(self, by))

    def to_latex(self, by: str | None = None) -> str:
        """The tables of `to_markdown`, each as a `tabular`."""
        return "\n".join(table.latex() for table in tables.for_a_paper(self, by))

    def plot_roc(self) -> "Figure":
        """ROC curves on linear and log scales."""
        return plot.roc_figure(self)

    def plot_overlap(self) -> "Figure":
        """What each column alone detects, and how much each pair of columns shares."""
        return plot.overlap_figure(self)

    def _repr_html_(self) -> str:
        shown = [tables.summary(self, "Overall", self.attacks), *tables.comparisons(self)]
        for by in ("language", "length"):
            if len(tables.groups(self, by)) > 1:
                shown.append(tables.breakdown(self, by))
        figures = [html_figure(self.plot_roc(), "ROC curves")]
        if len(self.attacks) > 1:
            figures.append(html_figure(self.plot_overlap(), "Overlap of the detected members"))
        return html_output(
            *map(html_note, self.notes),
            *(table.html() for table in shown),
            *map(html_note, self.conventions().values()),
            *figures,
        )
