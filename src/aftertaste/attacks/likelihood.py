"""The default attacks. Each is a formula over a standard trace, and needs no extra forward pass."""

from typing import Annotated
from zlib import compress

import numpy as np

from aftertaste.attacks.base import Between, attack
from aftertaste.attacks.tokens import MIN_STD, lowest, moving_average
from aftertaste.tracing import Trace

Fraction = Annotated[float, Between(0, 1)]


@attack(cites="Yeom et al., arXiv 1709.01604")
def loss(trace: Trace) -> float:
    """Return the mean log-probability, which is minus the loss. Training makes a file likelier."""
    return float(trace.log_prob.mean())


@attack(cites="Shi et al., arXiv 2310.16789")
def min_k(trace: Trace, fraction: Fraction = 0.2) -> float:
    """Min-K%: return the mean log-probability of the least likely `fraction` of the tokens.

    A member has few tokens that the model finds very unlikely.
    """
    return float(lowest(trace.log_prob, fraction).mean())


@attack(cites="Poisoned Chalice 2026")
def calibrated_probs(trace: Trace) -> float:
    """Return the mean log-probability divided by the share of distinct tokens.

    This penalises repetitive files, which are easy to predict without memorisation. The
    competition's formula is not public, so this is our interpretation of its description.
    """
    diversity = len(set(trace.ids.tolist())) / len(trace.ids)
    return float(trace.log_prob.mean()) / diversity


@attack(cites="Carlini et al., arXiv 2012.07805")
def zlib(trace: Trace) -> float:
    """Return the mean log-probability divided by the text's compressed size.

    The compressed size estimates how hard the text is to predict for any model.
    """
    return float(trace.log_prob.mean()) / len(compress(trace.text.encode("utf-8", "replace")))


@attack(cites="Zhang et al., arXiv 2404.02936")
def min_k_pp(trace: Trace, fraction: Fraction = 0.2) -> float:
    """Min-K%++: return Min-K% of the standardised log-probabilities.

    Each is standardised by the mean and standard deviation that the model expected at its position.
    """
    standardised = (trace.log_prob - trace.mean) / trace.deviation.clip(min=MIN_STD)
    return float(lowest(standardised, fraction).mean())


@attack(cites="Gap-K%, arXiv 2601.19936")
def gap_k(trace: Trace, fraction: Fraction = 0.2, width: Annotated[int, Between(0)] = 3) -> float:
    """Gap-K%: score the gap between the true token's and the top prediction's log-probability.

    The gaps are standardised and smoothed over `width` tokens, and the worst `fraction` is
    averaged. Training closes this gap.
    """
    gaps = (trace.log_prob - trace.top_log_prob) / trace.deviation.clip(min=MIN_STD)
    return float(lowest(moving_average(gaps, width), fraction).mean())


@attack(cites="Zhang and Wu, arXiv 2407.21248")
def surp(trace: Trace, most_entropy: float = 2.5, fraction: Fraction = 0.4) -> float:
    """SURP: return the mean log-probability of the tokens where the model was sure and wrong.

    Members have few such tokens. "Sure" means an entropy below `most_entropy`. "Wrong" means the
    lowest `fraction` of the file's range of log-probabilities. If the model was sure of none of the
    wrong tokens, all of them count.
    """
    low, high = trace.log_prob.min(), trace.log_prob.max()
    wrong = trace.log_prob <= low + fraction * (high - low)
    sure_and_wrong = wrong & (-trace.mean < most_entropy)
    return float(trace.log_prob[sure_and_wrong if sure_and_wrong.any() else wrong].mean())


@attack(cites="SERSEM, arXiv 2604.01147")
def sersem_logit(trace: Trace) -> float:
    """Return the weighted mean of the sigmoid of each true token's z-scored logit.

    This is the half of SERSEM that needs no labels. Its weights favour text that a person wrote
    freely, such as comments.
    """
    sigmoid = (1 + np.tanh(trace.logit_z.astype(np.float64) / 2)) / 2
    return float(sigmoid @ trace.weights / trace.weights.sum(dtype=np.float64))
