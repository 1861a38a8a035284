"""SERSEM (arXiv 2604.01147): a probe on each layer's pooled states, and a weighted logit score."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.special import expit

from aftertaste.attacks.sersem_logit import sersem_logit
from aftertaste.detectors.base import Detector, Origin
from aftertaste.detectors.examples import FOLDS, Examples
from aftertaste.detectors.network import Network, fit_network
from aftertaste.detectors.validation import Fit, summarise
from aftertaste.stats.linear import Linear, blend
from aftertaste.stats.metrics import auc
from aftertaste.stats.text import fit_text
from aftertaste.tracing import Trace, Traced, Wanted

PROBES_KEPT = 5


@dataclass(frozen=True)
class Sersem(Detector):
    method: ClassVar[str] = "sersem"
    columns: ClassVar[tuple[str, ...]] = ("sersem", "sersem_probes")

    layers: list[int]
    networks: list[Network]
    blend: Linear | None
    """Over the probes and the logit score. None in a detector that skips the head."""

    @property
    def wanted(self) -> Wanted:
        return Wanted(tuple(sorted(self.layers)), self.blend is not None)

    def score(self, rows: Sequence[Traced]) -> np.ndarray:
        traces: list[Trace] = [row.trace for row in rows if row.trace]
        margins = [
            network.margins(np.array([trace.pooled[layer].ravel() for trace in traces]))
            for layer, network in zip(self.layers, self.networks, strict=True)
        ]
        whole = probes = expit(margins).mean(axis=0)
        if self.blend:
            whole = self.blend.margins(np.column_stack([probes, [sersem_logit(t) for t in traces]]))
        return np.column_stack([whole, probes])


def fit_sersem(rows: Iterable[Traced], *, seed: int = 0, head: bool = True) -> Fit:
    """Probes are fitted on 60% of the rows, stopped on 20% and ranked on 20%.

    The two parts are blended on the stopping rows, which is our choice: we know of no published
    rule. The report is on the ranking rows, so it is a little optimistic about the probes.
    """
    with Examples(rows, {"logit": sersem_logit} if head else {}, seed) as examples:
        labels, folds = examples.labels, examples.folds
        fitting = np.flatnonzero(folds < FOLDS - 2)
        stopping, ranking = (np.flatnonzero(folds == fold) for fold in (FOLDS - 2, FOLDS - 1))
        networks, chances = {}, {}
        for layer in examples.layers:
            states = examples.states(layer).reshape(len(labels), -1)
            networks[layer] = fit_network(states, labels, fitting, stopping, seed + layer)
            chances[layer] = expit(networks[layer].margins(states))
            del states  # Before the next layer is read.
        text_only = fit_text(examples.text, labels, folds)[1]

    best = sorted(networks, key=lambda n: -auc(chances[n][ranking], labels[ranking]))[:PROBES_KEPT]
    own, joined = np.mean([chances[layer] for layer in best], axis=0), None
    if head:
        parts = np.column_stack([own, examples.measured["logit"]])
        joined = blend(parts[stopping], labels[stopping])
        own = joined.margins(parts)
    with_text = np.column_stack([own, text_only])
    scores = {
        "text_only": text_only[ranking],
        "model_only": own[ranking],
        "combined": blend(with_text[stopping], labels[stopping]).margins(with_text[ranking]),
    }
    parts_used = {"parts": ["probes"] + ["logit"] * head}
    report = summarise(scores, labels[ranking], "model_only") | parts_used
    origin = Origin(np.unique(examples.hashes))
    detector = Sersem(origin, report, best, [networks[layer] for layer in best], joined)
    ids = [examples.sample_ids[row] for row in ranking]
    return Fit(detector, ids, labels[ranking], folds[ranking], scores)
