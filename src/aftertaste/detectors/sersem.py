"""SERSEM (arXiv 2604.01147): a probe on each layer's pooled states, and a weighted logit score."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.special import expit

from aftertaste.attacks import Context
from aftertaste.attacks.likelihood import sersem_logit
from aftertaste.detectors.classifiers import Passthrough
from aftertaste.detectors.detector import Batch, Detector, FittedPart, Origin
from aftertaste.detectors.features import TEXT, AttackFeature, both_means
from aftertaste.detectors.fitting import fit_text_part
from aftertaste.detectors.folds import FOLDS
from aftertaste.detectors.network import fit_network
from aftertaste.detectors.report import build_report
from aftertaste.detectors.storable import storable
from aftertaste.detectors.training import TrainingData, TrainingSet
from aftertaste.stats.linear import Linear, blend
from aftertaste.stats.metrics import auc
from aftertaste.tracing import Traced

_PROBES_KEPT = 5


@storable("sersem")
@dataclass(frozen=True)
class Sersem(Detector):
    """Its parts are the best layers' probes and then, if the LM head ran, the logit score."""

    method: ClassVar[str] = "sersem"
    columns: ClassVar[tuple[str, ...]] = ("sersem", "sersem_probes")

    blend: Linear | None
    """The weights of the probes' mean probability and of the logit score."""

    def _combine(self, part_scores: list[np.ndarray], batch: Batch) -> np.ndarray:
        if self.blend is None:
            return np.column_stack([expit(part_scores).mean(axis=0)] * 2)
        probes = expit(part_scores[:-1]).mean(axis=0)
        combined = self.blend.margins(np.column_stack([probes, part_scores[-1]]))
        return np.column_stack([combined, probes])


def fit_sersem(
    rows: Iterable[Traced],
    num_layers: int,
    *,
    seed: int = 0,
    context: Context | None = None,
    groups: Mapping[str, str] | None = None,
) -> Sersem:
    """Fit SERSEM on labelled traces that hold the pooled states of `num_layers` layers.

    Probes are trained on 60% of the rows, stopped early on 20% and ranked on the last 20%. They
    are combined with the logit score on the early-stopping rows, which is our own choice: we know
    of no published rule. The report is on the ranking rows, so it is slightly optimistic.
    """
    logit = AttackFeature.of("sersem_logit", sersem_logit)
    layers = [both_means.at(layer) for layer in range(num_layers)]
    wanted = [*layers, logit, TEXT]
    with TrainingSet(rows, wanted, seed=seed, context=context, groups=groups) as data:
        labels, folds = data.labels, data.folds
        train = np.flatnonzero(folds < FOLDS - 2)
        stopping, ranking = (np.flatnonzero(folds == fold) for fold in (FOLDS - 2, FOLDS - 1))
        probes = []
        for layer, features in enumerate(layers):
            if features in data:
                states, given = data.table(features), TrainingData([features], data)
                network = fit_network(states, given, train, stopping, seed + layer)
                probabilities = expit(network.margins(states))
                probes.append((FittedPart("probe", [features], network), probabilities))
                del states  # Free it before the next layer's table is loaded.
        text_only = fit_text_part(data)[1]
        logits = data.table(logit) if logit in data else None

    best = sorted(probes, key=lambda probe: -auc(probe[1][ranking], labels[ranking]))[:_PROBES_KEPT]
    parts, weights = [part for part, _ in best], None
    model_only = np.mean([probabilities for _, probabilities in best], axis=0)
    if logits is not None:
        parts.append(FittedPart("logit", [logit], Passthrough()))
        both = np.column_stack([model_only, logits])
        weights = blend(both[stopping], labels[stopping])
        model_only = weights.margins(both)
    with_text = np.column_stack([model_only, text_only])
    scores = {
        "text_only": text_only[ranking],
        "model_only": model_only[ranking],
        "combined": blend(with_text[stopping], labels[stopping]).margins(with_text[ranking]),
    }
    report = build_report(scores, labels[ranking], "model_only")
    report["parts"] = ["probes"] if weights is None else ["probes", "logit"]
    return Sersem(Origin(np.unique(data.hashes)), report, parts, weights)
