"""Fine-tuned Score Deviation: what a little training on non-members does to a file's score."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle, islice
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np

from aftertaste._util.errors import AftertasteError
from aftertaste.attacks import likelihood
from aftertaste.attacks.context import Context
from aftertaste.attacks.known import known_files
from aftertaste.attacks.recall import Count
from aftertaste.attacks.record import Between, attack, passes
from aftertaste.tracing import Trace, measurement

if TYPE_CHECKING:
    from torch import Tensor
    from torch.nn import Module

    from aftertaste.tracing.runtime.engine import Engine

RANK = 16
SCALE = 2.0
"""LoRA's alpha over its rank."""
SHOTS_IN_A_STEP = 4
_BASES: dict[str, Callable[[Trace], float]] = {
    "perplexity": lambda trace: -np.exp(-likelihood.loss(trace)),
    "loss": likelihood.loss,
    "min_k": likelihood.min_k,
    "zlib": likelihood.zlib,
}

Shots = tuple[tuple[int, ...], ...]
"""The token ids of each file to train on."""

logger = logging.getLogger(__name__)


@measurement
def tuned_log_probs(
    engine: "Engine", ids: "Tensor", shots: Shots = (), steps: int = 0, rate: float = 0.0
) -> "Tensor":
    """ℓ for each token, once the model has been tuned. Each worker tunes once."""
    adapters = engine.once(("fsd", shots, steps, rate), lambda: tune(engine, shots, steps, rate))
    with adapters.applied():
        return engine.log_probs(ids)


@attack(cost=passes(2), needs=["recall_prefix"], cites="Zhang et al., arXiv 2410.10880")
def fsd(
    traces: Sequence[Trace],
    context: Context,
    *,
    base: Literal["perplexity", "loss", "min_k", "zlib"] = "perplexity",
    shots: Count = 64,
    tokens: Annotated[int, Between(1)] = 128,
    steps: Count = 32,
    rate: Annotated[float, Between(0)] = 1e-3,
) -> list[float]:
    """The `base` score, less the same after tuning on non-members: their kind gains the most."""
    known = context.once(("fsd", shots, tokens), lambda: _shots(context, shots, tokens))
    tuned = tuned_log_probs.using(shots=known, steps=steps, rate=float(rate))
    firsts = [trace.first(context.window) for trace in traces]
    measured = context.measure(tuned, [trace.sequence for trace in firsts])
    return [
        _BASES[base](trace) - _BASES[base](replace(trace, log_prob=np.atleast_1d(after)))
        for trace, after in zip(firsts, measured, strict=True)
    ]


def _shots(context: Context, count: int, tokens: int) -> Shots:
    room = min(tokens, context.window)
    encoded = (context.encode(file.content, room) for file in known_files(context, count))
    usable = [ids for ids in encoded if len(ids) > 1 and ids.max() < context.info.vocabulary]
    if not usable:
        raise AftertasteError(
            "fsd can train on no non-member of --recall-prefix. Give longer ones."
        )
    return tuple(tuple(ids.tolist()) for ids in usable)


@dataclass(frozen=True)
class Adapters:
    """Low-rank additions (LoRA) to linear layers. Hooks apply them, so no weight is changed."""

    factors: dict["Module", tuple["Tensor", "Tensor"]]

    @classmethod
    def untrained(cls, engine: "Engine") -> "Adapters":
        """For each linear layer of the blocks. They add nothing yet."""
        import torch
        from transformers.pytorch_utils import Conv1D

        random, factors = torch.Generator().manual_seed(0), {}
        for layer in engine.blocks.modules():
            if isinstance(layer, torch.nn.Linear):
                inputs, outputs = layer.in_features, layer.out_features
            elif isinstance(layer, Conv1D):
                inputs, outputs = layer.weight.shape
            else:
                continue
            down = (2 * torch.rand(inputs, RANK, generator=random) - 1) / math.sqrt(inputs)
            down, up = (each.to(engine.head.device) for each in (down, torch.zeros(RANK, outputs)))
            factors[layer] = down.requires_grad_(), up.requires_grad_()
        if not factors:
            name = type(engine.model).__name__
            raise AftertasteError(f"{name} has no linear layers for fsd to tune. Drop that attack.")
        return cls(factors)

    @contextmanager
    def applied(self) -> Iterator[None]:
        from aftertaste.tracing.runtime.hooks import this_thread_only

        with ExitStack() as hooks:
            for layer in self.factors:
                hooks.enter_context(layer.register_forward_hook(this_thread_only(self._add)))
            yield

    def _add(self, layer: "Module", arguments: tuple[Any, ...], output: "Tensor") -> "Tensor":
        down, up = (each.to(output.device) for each in self.factors[layer])
        return output + (SCALE * (arguments[0].to(down) @ down) @ up).to(output.dtype)


def tune(engine: "Engine", shots: Shots, steps: int, rate: float) -> Adapters:
    """Adapters after `steps` steps of Adam, which takes the shots in turn."""
    import torch

    adapters = Adapters.untrained(engine)
    weights = [factor for pair in adapters.factors.values() for factor in pair]
    optimiser = torch.optim.Adam(weights, lr=rate)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, partial(_share_of_rate, steps=steps))
    turns = cycle(torch.tensor(ids, device=engine.head.device) for ids in shots)
    with adapters.applied(), torch.enable_grad():
        for step in range(steps):
            for ids in islice(turns, SHOTS_IN_A_STEP):
                # Adam ignores the scale, and a mean's gradients would underflow in half precision.
                loss = -engine.log_probs(ids).sum()
                loss.backward(inputs=weights)
                logger.debug("fsd, step %d: loss %.3f", step + 1, loss.item() / (len(ids) - 1))
            optimiser.step()
            optimiser.zero_grad()
            schedule.step()
    return adapters


def _share_of_rate(step: int, steps: int) -> float:
    """A cosine decay, with a warm-up over the first tenth of the steps."""
    return min(10 * (step + 1) / steps, 1) * (1 + math.cos(math.pi * step / steps)) / 2
