"""What the labelled rows teach before any model is loaded: the text-only classifier."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

import numpy as np
from scipy import sparse

from aftertaste.corpus import SourceFile
from aftertaste.detectors.training import FEWEST_OF_A_CLASS
from aftertaste.entry.budget import Budget
from aftertaste.entry.checks import figures, rows_resemble
from aftertaste.entry.journal import Journal
from aftertaste.entry.scales import fit_blend, folds_of
from aftertaste.stats.text import fit_text, text_features

_SHARE_OF_TIME = 0.1
_ROWS_TIMED = 1000
_FIT_OVER_FEATURES = 8
"""About how much longer cross-validating takes than making the features."""


@dataclass(frozen=True)
class Labels:
    files: Sequence[SourceFile]
    """In random order. A file's id is its position."""
    margins: np.ndarray
    """Each file's text-only margin, from a classifier that never saw it."""
    test_margins: np.ndarray
    test_odds: np.ndarray | None
    """The test rows' text-only log-odds. None if the text is to stay out of the score."""


def has_both_classes(labels: Sequence[bool | None]) -> bool:
    members = sum(map(bool, labels))
    return min(members, len(labels) - members) >= FEWEST_OF_A_CLASS


def study_text(
    files: Sequence[SourceFile],
    test: Sequence[SourceFile],
    budget: Budget,
    journal: Journal,
    *,
    text: bool,
    trust_labels: bool,
) -> Labels | None:
    """None if the labels are of no use for these test rows.

    The classifier is fitted even without `text`, since the check of the labels needs it.
    """
    usable = np.random.default_rng(0).permutation([i for i, f in enumerate(test) if not f.problem])
    started = budget.used()
    features = text_features(file.content for file in files[:_ROWS_TIMED])
    per_row = (budget.used() - started) / max(features.shape[0], 1) * (1 + _FIT_OVER_FEATURES)
    files = files[: max(int(_SHARE_OF_TIME * budget.left() / max(per_row, 1e-6)), _ROWS_TIMED)]
    labels = np.array([file.label for file in files], bool)
    if not has_both_classes(labels.tolist()) or not len(usable):
        journal.note(
            f"The labels are left out: {labels.sum():,} members and {(~labels).sum():,} "
            f"non-members are usable, and a fit needs {FEWEST_OF_A_CLASS} of each and a test row."
        )
        return None
    rest = text_features(file.content for file in files[_ROWS_TIMED:])
    features = sparse.vstack([features, rest], format="csr")
    classifier, margins = fit_text(features, labels, folds_of(labels))
    result = figures(margins, labels)
    journal.set(validation={"rows": len(files), "depth": None, "text_only": result})
    journal.put("labels", "text_classifier", {"rows": len(files), **result})
    journal.say(f"Text-only classifier: AUC {result['auc']:.3f} on {len(files):,} labelled rows.")

    test_features = text_features(test[i].content for i in usable)
    alike = rows_resemble(features, test_features)
    journal.put("checks", "rows_resemble", asdict(alike))
    if not alike.passed:
        ending = "They are used as asked" if trust_labels else "The label-free score is used alone"
        journal.note(f"The test rows don't read like the labelled rows ({alike}). {ending}.")
        if not trust_labels:
            return None
    test_margins = np.full(len(test), np.nan)
    test_margins[usable] = classifier.margins(test_features)
    if not text or result["auc_low"] <= 0.5:
        reason = "validation shows no gain from it" if text else "it is switched off"
        journal.say(f"The text-only classifier stays out of the score: {reason}.")
        return Labels(files, margins, test_margins, None)
    journal.declare("text_classifier", len(files))
    return Labels(files, margins, test_margins, fit_blend([margins], labels)([test_margins]))
