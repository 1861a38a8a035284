"""Attacks that are a formula over a standard trace. They cost nothing, and are the default."""

from typing import Annotated
from zlib import compress

import numpy as np

from aftertaste.attacks.record import Between, attack
from aftertaste.attacks.tokens import LEAST_DEVIATION, lowest, moving_average
from aftertaste.tracing import Trace

Fraction = Annotated[float, Between(0, 1)]


@attack(cites="Yeom et al., arXiv 1709.01604")
def loss(trace: Trace) -> float:
    """Mean log-probability, which is minus the loss: training makes a file likelier."""
    return float(trace.log_prob.mean())


@attack(cites="Shi et al., arXiv 2310.16789")
def min_k(trace: Trace, fraction: Fraction = 0.2) -> float:
    """Mean log-probability of the least likely tokens: a member has few surprises."""
    return float(lowest(trace.log_prob, fraction).mean())


@attack(cites="Poisoned Chalice 2026")
def calibrated_probs(trace: Trace) -> float:
    """Mean log-probability, marked down for repetition, which is easy without any memory.

    The competition's formula is not public. This is our reading of its description.
    """
    diversity = len(set(trace.ids.tolist())) / len(trace.ids)
    return float(trace.log_prob.mean()) / diversity


@attack(cites="Carlini et al., arXiv 2012.07805")
def zlib(trace: Trace) -> float:
    """Mean log-probability over compressed size: a compressor says how hard the text is anyway."""
    return float(trace.log_prob.mean()) / len(compress(trace.text.encode("utf-8", "replace")))


@attack(cites="Zhang et al., arXiv 2404.02936")
def min_k_pp(trace: Trace, fraction: Fraction = 0.2) -> float:
    """Min-K%, with each token measured against what the model expected at that position."""
    standardised = (trace.log_prob - trace.mean) / trace.deviation.clip(min=LEAST_DEVIATION)
    return float(lowest(standardised, fraction).mean())


@attack(cites="Gap-K%, arXiv 2601.19936")
def gap_k(trace: Trace, fraction: Fraction = 0.2, width: Annotated[int, Between(0)] = 3) -> float:
    """How far the worst stretches fall behind the top prediction: training closes that gap."""
    gaps = (trace.log_prob - trace.top_log_prob) / trace.deviation.clip(min=LEAST_DEVIATION)
    return float(lowest(moving_average(gaps, width), fraction).mean())


@attack(cites="Zhang and Wu, arXiv 2407.21248")
def surp(trace: Trace, most_entropy: float = 2.5, fraction: Fraction = 0.4) -> float:
    """Mean log-probability where the model was sure and wrong, which a member seldom makes it.

    "Wrong" is the lowest `fraction` of the file's range of log-probabilities. If the model was
    never sure of such a token, all of them count.
    """
    low, high = trace.log_prob.min(), trace.log_prob.max()
    wrong = trace.log_prob <= low + fraction * (high - low)
    surprising = wrong & (-trace.mean < most_entropy)
    return float(trace.log_prob[surprising if surprising.any() else wrong].mean())


@attack(cites="SERSEM, arXiv 2604.01147")
def sersem_logit(trace: Trace) -> float:
    """The half of SERSEM that needs no labels: how far the true token's logit stands out, squashed
    to between 0 and 1, and weighted towards what a person wrote freely.
    """
    squashed = (1 + np.tanh(trace.logit_z.astype(np.float64) / 2)) / 2
    return float(squashed @ trace.weights / trace.weights.sum(dtype=np.float64))
