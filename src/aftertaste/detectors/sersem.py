"""SERSEM (arXiv 2604.01147): a probe on each layer's pooled states, and a weighted logit score."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.special import expit

from aftertaste.attacks import Context
from aftertaste.attacks.likelihood import sersem_logit
from aftertaste.detectors.detector import Batch, Detector, Fit, FittedPart, Origin, report_of
from aftertaste.detectors.features import TEXT, AttackFeature, both_means
from aftertaste.detectors.network import fit_network
from aftertaste.detectors.parts import AsGiven
from aftertaste.detectors.stack import fit_text_part, with_depth
from aftertaste.detectors.storable import storable
from aftertaste.detectors.training import FOLDS, TrainingData, TrainingSet
from aftertaste.stats.linear import Linear, blend
from aftertaste.stats.metrics import auc
from aftertaste.tracing import Traced

PROBES_KEPT = 5


@storable("sersem")
@dataclass(frozen=True)
class Sersem(Detector):
    """Its parts are the best layers' probes and then, unless it skips the head, the logit score."""

    method: ClassVar[str] = "sersem"
    columns: ClassVar[tuple[str, ...]] = ("sersem", "sersem_probes")

    blend: Linear | None
    """Over the probes' mean and the logit score."""

    def _combine(self, margins: list[np.ndarray], batch: Batch) -> np.ndarray:
        if self.blend is None:
            return np.column_stack([expit(margins).mean(axis=0)] * 2)
        probes = expit(margins[:-1]).mean(axis=0)
        return np.column_stack([self.blend.margins(np.column_stack([probes, margins[-1]])), probes])


def fit_sersem(
    rows: Iterable[Traced],
    *,
    depth: int | None = None,
    seed: int = 0,
    context: Context | None = None,
    groups: Mapping[str, str] | None = None,
) -> Fit:
    """Probes are fitted on 60% of the rows, stopped on 20% and ranked on 20%.

    The two parts are blended on the stopping rows, which is our choice: we know of no published
    rule. The report is on the ranking rows, so it is a little optimistic about the probes.
    """
    rows, depth = with_depth(rows, depth)
    logit = AttackFeature.of("sersem_logit", sersem_logit)
    layers = [both_means.at(layer) for layer in range(depth)]
    with TrainingSet(rows, [*layers, logit, TEXT], seed, context, groups) as data:
        labels, folds = data.labels, data.folds
        fitting = np.flatnonzero(folds < FOLDS - 2)
        stopping, ranking = (np.flatnonzero(folds == fold) for fold in (FOLDS - 2, FOLDS - 1))
        probes = []
        for layer, features in enumerate(layers):
            if features in data:
                states = data.table(features)
                network = fit_network(
                    states, TrainingData([features], data), fitting, stopping, seed + layer
                )
                probes.append(
                    (FittedPart("probe", [features], network), expit(network.margins(states)))
                )
                del states  # Before the next layer is read.
        text_only = fit_text_part(data)[1]
        logits = data.table(logit) if logit in data else None

    best = sorted(probes, key=lambda probe: -auc(probe[1][ranking], labels[ranking]))[:PROBES_KEPT]
    parts, own, joined = [part for part, _ in best], np.mean([p for _, p in best], axis=0), None
    if logits is not None:
        parts.append(FittedPart("logit", [logit], AsGiven()))
        both = np.column_stack([own, logits])
        joined = blend(both[stopping], labels[stopping])
        own = joined.margins(both)
    with_text = np.column_stack([own, text_only])
    scores = {
        "text_only": text_only[ranking],
        "model_only": own[ranking],
        "combined": blend(with_text[stopping], labels[stopping]).margins(with_text[ranking]),
    }
    report = report_of(scores, labels[ranking], "model_only")
    report["parts"] = ["probes"] if joined is None else ["probes", "logit"]
    detector = Sersem(Origin(np.unique(data.hashes)), report, parts, joined)
    ids = [data.sample_ids[row] for row in ranking]
    return Fit(detector, ids, labels[ranking], folds[ranking], scores)
