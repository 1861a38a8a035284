"""Apply the LM head to a slice of positions at a time, so that the full logits never exist."""

import inspect
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

import torch

from aftertaste._util.errors import AftertasteError
from aftertaste.tracing.runtime.hooks import StopPass, replace_forward, this_thread_only
from aftertaste.tracing.runtime.kernels import fast_kernels, packed_weights
from aftertaste.tracing.runtime.precision import MixedPrecision, half_precision_weights

# Lower log-probabilities add nothing to a float32 sum, and their exponentials are slow.
LOWEST_LOG_PROB = -60.0
# On a CPU, logits are reduced in chunks of this many, which fit in the processor's cache.
_CPU_CHUNK_LOGITS = 1 << 20


class Head:
    """A model split at its LM head: `states` runs what comes before it, and `logits` the rest.

    Many model families scale or cap their logits after the last linear layer. To need no code for
    any of them, `logits` lets the model's own `forward` finish the job on injected hidden states.
    """

    def __init__(self, model: Any) -> None:
        self.model = model
        self.layer = model.get_output_embeddings()
        if self.layer is None:
            raise AftertasteError(
                f"{type(model).__name__} has no LM head. Give a causal language model."
            )
        self.device = model.get_input_embeddings().weight.device
        self._body = _find_body(model, self.layer)
        keywords = inspect.signature((self._body or model).forward).parameters
        # transformers renamed it in the course of version 5.
        self._cache_keyword = "cache" if "cache" in keywords else "past_key_values"
        self._packed = packed_weights(model)
        self._dummy_token = torch.zeros(1, 1, dtype=torch.long, device=self.device)
        self.vocabulary, self.is_plain = len(model.get_input_embeddings().weight), False
        self.mixed_precision = False
        self._half_weights = half_precision_weights(model)

    @contextmanager
    def kernels(self) -> Iterator[None]:
        """Use the fast kernels and, if it is switched on, mixed precision in this thread."""
        precision = MixedPrecision(self._half_weights) if self.mixed_precision else nullcontext()
        with fast_kernels(self.device, self._packed), precision:
            yield

    def probe(self) -> None:
        """Set `vocabulary`, and `is_plain`: whether the last linear layer alone gives logits."""
        with torch.no_grad():
            # Large hidden states make a soft cap on the logits visibly non-linear.
            states = self.states(self._dummy_token)[0] * 64
            if len(states) > 1:
                raise AftertasteError(
                    f"{type(self.model).__name__} puts tokens of its own before the text, as "
                    "prompt tuning does, and can't be scored. Give a model without them."
                )
            raw_logits = self.layer(states).float()
            self.vocabulary = raw_logits.shape[-1]
            self.is_plain = torch.equal(
                raw_logits, self._logits_through_model(states).float().to(raw_logits.device)
            )

    def states(self, ids: torch.Tensor, cache: Any = None) -> torch.Tensor:
        """Run the model up to the LM head, and return the final hidden states.

        `cache` holds the keys and values of tokens that come before `ids`.
        """
        captured, past = [], {} if cache is None else {self._cache_keyword: cache}

        def capture(_: Any, arguments: tuple[torch.Tensor, ...]) -> None:
            captured.append(arguments[0])
            raise StopPass

        hook = self.layer.register_forward_pre_hook(this_thread_only(capture), prepend=True)
        # Padding is on the right, where a causal model can't see it. So no mask is needed, and
        # attention can use its fused kernel.
        with hook, self.kernels(), suppress(StopPass):
            self.model(input_ids=ids, use_cache=cache is not None, **past)
        return captured[0] if captured else torch.empty(0)

    def logits(self, states: torch.Tensor) -> torch.Tensor:
        """Return the logits for final hidden states, with any scaling or capping applied."""
        with self.kernels():
            return self.layer(states) if self.is_plain else self._logits_through_model(states)

    def _logits_through_model(self, states: torch.Tensor) -> torch.Tensor:
        """Run the model on a dummy token, and replace the LM head's input with `states`."""
        inject = this_thread_only(lambda *_: (states[None],))
        hook = self.layer.register_forward_pre_hook(inject, prepend=True)
        body = self._body
        with (
            hook,
            nullcontext() if body is None else replace_forward(body, self._cached_body_forward),
        ):
            return self.model(input_ids=self._dummy_token, use_cache=False).logits[0]

    def _cached_body_forward(self, forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Run the body on the dummy token only once, since its output is discarded anyway."""
        if not hasattr(self, "_body_output"):
            self._body_output = forward(*args, **kwargs)
        return self._body_output


def _find_body(model: Any, head: torch.nn.Module) -> Any:
    """Return the model without its LM head, or None if it has no such submodule.

    An adapter's `base_model` still contains the LM head, so this may descend several levels.
    """
    while head in model.modules():
        if (inner := getattr(model, "base_model", model)) is model:
            return None
        model = inner
    return model


def rows_per_chunk(logits: torch.Tensor) -> int:
    """Return how many rows of `logits` to reduce at a time."""
    return max(_CPU_CHUNK_LOGITS // logits.shape[1], 1) if logits.is_cpu else len(logits)


def head_statistics(logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    """Return a float32 tensor with a row for each of `HEAD_STATISTICS`. Overwrites `logits`."""
    rows = rows_per_chunk(logits)
    chunks = zip(logits.split(rows), targets.to(logits.device).split(rows), strict=True)
    sums = torch.cat([_logit_moments(chunk.float(), ids) for chunk, ids in chunks], dim=1)
    target, total, norm, mass, first, second, top_ids = sums
    log_mass, mean = mass.log(), first / mass
    deviation = (second / mass - mean**2).clamp(min=0).sqrt()
    average = total / logits.shape[1]
    logit_std = (norm**2 / logits.shape[1] - average**2).clamp(min=1e-12).sqrt()
    logit_z = (target - average) / logit_std
    return torch.stack([target - log_mass, mean - log_mass, deviation, -log_mass, logit_z, top_ids])


def _logit_moments(x: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    """Reduce each row of the logits `x`, after subtracting its maximum. Overwrites `x`.

    The results are the target's logit, the sum and the norm of the logits, the sums of exp(x),
    x·exp(x) and x²·exp(x), and the id of the top token.
    """
    # NumPy's argmax uses vector instructions; PyTorch's, on a CPU, doesn't.
    top_ids = torch.from_numpy(x.numpy().argmax(1)) if x.is_cpu else x.argmax(1)
    x -= x.gather(1, top_ids[:, None])
    target = x.gather(1, targets[:, None])[:, 0]
    # A model may mask tokens with minus infinity, but the mean logit has to stay finite.
    total, norm = x.clamp_(min=-1e4).sum(1), torch.linalg.vector_norm(x, dim=1)
    # On a CPU, exp goes to MKL, which takes five times as long as exp2 on an AMD core.
    weights = (x.clamp_(min=LOWEST_LOG_PROB) * math.log2(math.e)).exp2_()
    mass, first, second = weights.sum(1), weights.mul_(x).sum(1), weights.mul_(x).sum(1)
    return torch.stack([target, total, norm, mass, first, second, top_ids.float()])
