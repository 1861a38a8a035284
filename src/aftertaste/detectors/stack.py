"""The fitted detector: several views of a trace, blended by how each does out of fold."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from aftertaste.detectors.base import Detector, Origin
from aftertaste.detectors.evidence import evidence
from aftertaste.detectors.examples import FOLDS, Examples
from aftertaste.detectors.label_free import label_free, label_free_terms
from aftertaste.detectors.network import Network, fit_network
from aftertaste.detectors.rarity import FirstUses, Rarity
from aftertaste.detectors.text_detector import text_margins
from aftertaste.detectors.validation import Fit, summarise
from aftertaste.stats.folds import out_of_fold
from aftertaste.stats.linear import Linear, blend, ridge, tuned_logistic
from aftertaste.stats.metrics import auc_gain
from aftertaste.stats.text import TextClassifier, fit_text
from aftertaste.tracing import ModelInfo, Trace, Traced, Wanted

PROBED_DEPTHS = (0.25, 0.5, 0.75)
FEWEST_ROWS_FOR_A_NETWORK = 4000
_MEASURES: dict[str, Callable[[Trace], Any]] = {
    "label_free": label_free,
    "terms": label_free_terms,
    "evidence": evidence,
    "first_uses": FirstUses.of,
}


@dataclass(frozen=True)
class Probe:
    layer: int
    view: int
    """0 for the plain mean of the layer's states, 1 for the weighted one."""
    scorer: Linear


@dataclass(frozen=True)
class Stack(Detector):
    method: ClassVar[str] = "aftertaste"
    columns: ClassVar[tuple[str, ...]] = ("fitted",)

    linear: Linear | None
    """Over the token-level evidence. None in a detector that skips the head."""
    rarity: Rarity | None
    networks: list[Network]
    probes: list[Probe]
    text: TextClassifier | None
    blend: Linear
    """Over those of the label-free terms, `linear`, `networks`, `probes` and `text` that it has."""

    @property
    def wanted(self) -> Wanted:
        return Wanted(
            tuple(sorted({probe.layer for probe in self.probes})), self.linear is not None
        )

    def score(self, rows: Sequence[Traced]) -> np.ndarray:
        traces, parts = [row.trace for row in rows if row.trace], []
        if self.linear and self.rarity:
            rare = [self.rarity.evidence(FirstUses.of(trace)) for trace in traces]
            table = np.hstack([[evidence(trace) for trace in traces], rare])
            parts += [np.array([label_free_terms(t) for t in traces]), self.linear.margins(table)]
            if self.networks:
                parts.append(np.mean([network.margins(table) for network in self.networks], axis=0))
        if self.probes:
            states = (np.array([t.pooled[p.layer][p.view] for t in traces]) for p in self.probes)
            pairs = zip(self.probes, states, strict=True)
            parts.append(np.mean([probe.scorer.margins(rows) for probe, rows in pairs], axis=0))
        if self.text:
            parts.append(text_margins(self.text, rows))
        return self.blend.margins(np.column_stack(parts))[:, None]


def wanted_for(info: ModelInfo) -> Wanted:
    """A few layers only: neighbours say nearly the same, and each takes disk and time."""
    return Wanted(tuple(sorted({int(share * info.depth) for share in PROBED_DEPTHS})))


def fit_stack(
    rows: Iterable[Traced], *, with_text: bool = False, seed: int = 0, head: bool = True
) -> Fit:
    """With `head` False the traces hold pooled states alone, and so the detector only probes."""
    with Examples(rows, _MEASURES if head else {}, seed) as examples:
        labels, folds = examples.labels, examples.folds
        parts: dict[str, np.ndarray] = {}

        def blended(*more: np.ndarray) -> np.ndarray:
            return out_of_fold(blend, np.column_stack([*parts.values(), *more]), labels, folds)

        def admit(name: str, margins: np.ndarray) -> bool:
            """A part stays if the whole interval of what it adds lies above 0."""
            if not parts or auc_gain(blended(margins), blended(), labels)[1] > 0:
                parts[name] = margins
            return name in parts

        linear = rarity = None
        networks: list[Network] = []
        probes: list[Probe] = []
        if head:
            parts["label_free"] = examples.measured["terms"]
            uses = list(examples.measured.pop("first_uses"))
            rarity = Rarity.counted(uses)
            rare = [rarity.evidence(row, was_counted=True) for row in uses]
            table = np.hstack([examples.measured["evidence"], rare])
            linear, parts["evidence"] = tuned_logistic(table, labels, folds)
            if len(labels) >= FEWEST_ROWS_FOR_A_NETWORK:
                networks, margins = _fit_networks(table, labels, folds, seed)
                networks = networks if admit("networks", margins) else []
        if examples.layers:
            probes, margins = _fit_probes(examples)
            probes = probes if admit("probes", margins) else []
        text, text_only = fit_text(examples.text, labels, folds)

    scores = {"text_only": text_only, "model_only": blended(), "combined": blended(text_only)}
    if head:
        scores["label_free"] = examples.measured["label_free"]
    if with_text:
        parts["text"] = text_only
    report = summarise(scores, labels, "combined" if with_text else "model_only")
    detector = Stack(
        Origin(np.unique(examples.hashes)),
        report | {"parts": list(parts)},
        linear,
        rarity,
        networks,
        probes,
        text if with_text else None,
        blend(np.column_stack(list(parts.values())), labels),
    )
    return Fit(detector, examples.sample_ids, labels, folds, scores)


def _fit_networks(
    table: np.ndarray, labels: np.ndarray, folds: np.ndarray, seed: int
) -> tuple[list[Network], np.ndarray]:
    """One for each fold, stopped on the next fold. New rows get their average."""
    networks, margins = [], np.zeros(len(labels))
    for fold in range(FOLDS):
        held, stopping = folds == fold, folds == (fold + 1) % FOLDS
        fitting = np.flatnonzero(~held & ~stopping)
        networks.append(fit_network(table, labels, fitting, np.flatnonzero(stopping), seed + fold))
        margins[held] = networks[-1].margins(table[held])
    return networks, margins


def _fit_probes(examples: Examples) -> tuple[list[Probe], np.ndarray]:
    probes, margins = [], []
    for layer in examples.layers:
        states = examples.states(layer)
        for view in (0, 1):
            scorer, held_out = ridge(states[:, view], examples.labels, examples.folds)
            probes.append(Probe(layer, view, scorer))
            margins.append(held_out)
        del states  # Before the next layer is read.
    return probes, np.mean(margins, axis=0)
