"""Our two scores on a setting's held-out rows, less one idea at a time."""

from dataclasses import replace

import numpy as np

import aftertaste
from aftertaste.attacks import label_free
from aftertaste.attacks.formulas import (
    OFTEN_WEIGHT,
    RARE_PRIOR_SURPRISE,
    seen_often,
    seen_once,
    token_weights,
)
from aftertaste.attacks.tokens import ends_new_ngram
from aftertaste.detectors.stack import fit_stack


def label_free_variants(place):
    def variants(trace):
        new, weights = ends_new_ngram(trace.sequence, 3), token_weights(trace)
        once, often = seen_once(trace, new * weights), OFTEN_WEIGHT * seen_often(trace, new)
        everything = np.ones_like(new)
        return {
            "whole": label_free(trace),
            "first_term_alone": once,
            "second_term_alone": often,
            "rare_tokens_not_favoured": seen_once(trace, new * trace.distance) + often,
            "distance_ignored": label_free(replace(trace, distance=np.ones(len(new)))),
            "repeats_counted": seen_once(trace, weights)
            + OFTEN_WEIGHT * seen_often(trace, everything),
        }

    rows = [variants(r.trace) for r in aftertaste.trace(place.judged, place.model, **place.options)]
    return {name: [row[name] for row in rows] for name in rows[0]}


def fitted_variants(place):
    """Without probes, so that only the token-level evidence changes."""

    def flat(trace):
        ones = np.ones_like(trace.distance)
        return replace(trace, prior_log_prob=-ones, distance=ones)

    changes = {
        "token_evidence_whole": lambda trace: trace,
        "rarest_tokens_not_told_apart": lambda trace: replace(
            trace, prior_log_prob=trace.prior_log_prob.clip(min=-RARE_PRIOR_SURPRISE)
        ),
        "no_baseline": flat,
    }
    scores = {name: [] for name in changes}
    for fold in place.folds:
        traced = [list(aftertaste.trace(files, place.model, **place.options)) for files in fold]
        for name, change in changes.items():
            fitting, judged = ([replace(r, trace=change(r.trace)) for r in rows] for rows in traced)
            scores[name] += fit_stack(fitting).detector.score(judged)[:, 0].tolist()
    return scores
