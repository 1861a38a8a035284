"""ACMIA, which calibrates a model against itself at another softmax temperature."""

import math
from typing import TYPE_CHECKING, Annotated, Literal

from aftertaste._util.errors import AftertasteError
from aftertaste.attacks.base import Between, attack
from aftertaste.attacks.tokens import MIN_STD
from aftertaste.tracing import Predictions, Statistic, Trace, token_statistic
from aftertaste.tracing.label_free import ends_new_ngram

if TYPE_CHECKING:
    from torch import Tensor


@token_statistic
def tempered(predictions: Predictions, temperature: float = 2.0) -> "Tensor":
    """Compute three columns for each token, under softmax(logits / temperature).

    They are the token's log-probability, and the mean and standard deviation of the log-probability
    over the model's own distribution.
    """
    import torch

    from aftertaste.tracing.runtime.head import LOWEST_LOG_PROB

    x = (predictions.logits - predictions.logits.amax(1, keepdim=True)).div_(temperature)
    true = x.gather(1, predictions.targets[:, None])[:, 0]
    weights = (x.clamp_(min=LOWEST_LOG_PROB) * math.log2(math.e)).exp2_()
    mass = weights.sum(1)
    mean = weights.mul_(x).sum(1) / mass
    std = (weights.mul_(x).sum(1) / mass - mean**2).clamp(min=0).sqrt()
    return torch.stack([true - mass.log(), mean - mass.log(), std], 1)


def _required_statistics(temperature: float) -> list[Statistic]:
    """Return the extra statistics to compute. Every trace has those for temperature 1."""
    return [] if temperature == 1 else [tempered.using(temperature=float(temperature))]


@attack(needs=_required_statistics, cites="Zare Zade et al., arXiv 2505.03392")
def acmia(
    trace: Trace,
    variant: Literal["ac", "deriv", "norm"] = "deriv",
    temperature: Annotated[float, Between(0)] = 0.5,
) -> float:
    """Score how much log-probability each token's first occurrence gains at a lower temperature.

    Training makes a member's tokens the top predictions, and those gain as the softmax sharpens.
    `ac` is the gain between this temperature and 1. `deriv` is the derivative with respect to the
    log of the inverse temperature, which is the log-probability minus its expected value. `norm` is
    that derivative divided by the standard deviation.
    """
    first = ends_new_ngram(trace.sequence, 1)
    if temperature == 1:
        log_prob, mean, std = trace.log_prob[first], trace.mean[first], trace.deviation[first]
    else:
        (statistic,) = _required_statistics(temperature)
        log_prob, mean, std = trace.statistic(statistic)[first].T
    if variant == "deriv":
        return float((log_prob - mean).mean())
    if variant == "norm":
        return float(((log_prob - mean) / std.clip(min=MIN_STD)).mean())
    if temperature == 1:
        raise AftertasteError("acmia:variant=ac compares with temperature 1. Give another.")
    gain = float((log_prob - trace.log_prob[first]).mean())
    return gain if temperature < 1 else -gain
