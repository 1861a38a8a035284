"""What the accuracy benchmarks share: fitting every detector on the same rows, and intervals."""

from dataclasses import asdict, replace
from functools import partial

import numpy as np

from aftertaste.detectors.detector import Batch
from aftertaste.detectors.fitting import features_of, fit_on_traces, needs_of, usable_parts
from aftertaste.detectors.parts import default_parts
from aftertaste.detectors.sersem import fit_sersem
from aftertaste.detectors.training import TrainingSet
from aftertaste.stats.metrics import REFERENCES, auc, auc_gain, measure
from aftertaste.tracing import Needs
from benchmarks.baselines import baselines

RESAMPLES = 300
VARIANTS = {
    "fitted": {},
    "fitted_with_text": {"with_text": True},
    "aimed": {"aim": "score"},
    "aimed_with_text": {"with_text": True, "aim": "score"},
}


def everything_needed(depth, head=True, rows=0):
    """One pass for our detector, the baselines and SERSEM."""
    parts = usable_parts([*default_parts(), *baselines(head)], rows, head)
    return Needs.of([needs_of(parts, depth), Needs(tuple(range(depth)), head)])


def fitted_scores(training, judged, depth, variants=VARIANTS, groups=None, context=None, more=()):
    """Each detector's scores for `judged`, with each of our parts' alone, and our reports.

    `more` are parts to try after the default ones. One that runs a model needs the `context`.
    """
    learnt = {}

    def once(part):
        """The variants differ only in how they join the parts, so those are learnt once."""

        def learner(data):
            if part.name not in learnt:
                learnt[part.name] = (*part.learner(data), data.features)
            return learnt[part.name][:2]

        return replace(part, learner=learner)

    def scores_of(part):
        return in_batches(lambda rows: part.score(Batch(rows, context)), judged)

    scores, reports, parts = {}, {}, list(map(once, [*default_parts(), *more]))
    common = {"groups": groups, "context": context}
    for name, choices in variants.items():
        detector = fit_on_traces(training, parts, depth, **common, **choices).detector
        scores[name] = in_batches(partial(detector.score, context=context), judged)[:, 0]
        reports[name] = detector.report
        for text in (part for part in detector.parts if part.name == "text"):
            scores["text_only"] = scores_of(text)
    others = [part for part in parts if part.name in learnt.keys() - {"label_free"}]
    others += baselines(head=training[0].trace.holds(Needs()))
    with TrainingSet(training, features_of(others, depth), **common) as data:
        for part in others:
            name = f"part:{part.name}" if part.name in learnt else part.name
            scores[name] = scores_of(part.fit(data, depth)[0])
    scores["sersem"] = in_batches(fit_sersem(training, depth, groups=groups).score, judged)[:, 0]
    return scores, reports


def in_batches(function, rows):
    return np.concatenate([function(rows[i : i + 128]) for i in range(0, len(rows), 128)])


def measured(columns, labels, rows=slice(None)):
    """Every column's figures on `rows`, with novelty against the first edition's columns there."""
    references = [columns[name][rows] for name in REFERENCES if name in columns]
    return {n: asdict(measure(c[rows], labels[rows], references)) for n, c in columns.items()}


def auc_gains(columns, labels, pairs, rows=slice(None)):
    return {
        f"{ours} over {theirs}": auc_gain(columns[ours][rows], columns[theirs][rows], labels[rows])
        for ours, theirs in pairs
    }


def resampled(figure, units):
    """`figure(rows)` with a 95% interval, from drawing whole `units`, such as projects, again."""
    codes = np.unique(units, return_inverse=True)[1]
    members = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    draws = np.random.default_rng(0).integers(len(members), size=(RESAMPLES, len(members)))
    values = [figure(np.concatenate([members[unit] for unit in draw])) for draw in draws]
    return [figure(np.arange(len(codes))), *np.quantile(values, [0.025, 0.975]).tolist()]


def auc_by_units(scores, labels, units):
    return resampled(lambda rows: auc(scores[rows], labels[rows]), units)


def gain_by_units(columns, labels, units, ours, theirs, figure):
    """The paired difference in one field of `Measures`."""

    def difference(rows):
        references = [columns[name][rows] for name in REFERENCES if name in columns]
        found = (measure(columns[name][rows], labels[rows], references) for name in (ours, theirs))
        return np.subtract(*(getattr(each, figure) for each in found))

    return resampled(difference, units)
