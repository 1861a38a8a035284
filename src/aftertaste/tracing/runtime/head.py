"""The output head, applied to a slice of positions at a time, so whole logits never exist."""

import inspect
import math
from collections.abc import Callable
from contextlib import nullcontext, suppress
from typing import Any

import torch

from aftertaste._util.errors import AftertasteError
from aftertaste.tracing.runtime.hooks import StopPass, forward_replaced, this_thread_only
from aftertaste.tracing.runtime.kernels import fast_products, packed_weights

# Lower log-probabilities add nothing to a float32 sum, and their exponentials are slow.
LOWEST_LOG_PROB = -60.0
# On a CPU the reductions run on as many logits as stay in its cache.
_CACHED_LOGITS = 1 << 20


class Head:
    """A model, split at its output head into `states` and `logits`.

    Many families scale or cap their logits after the last linear layer. Rather than know each of
    them, we let the model finish the job itself on hidden states that we hand to it.
    """

    def __init__(self, model: Any) -> None:
        self.model = model
        self.layer = model.get_output_embeddings()
        if self.layer is None:
            raise AftertasteError(
                f"{type(model).__name__} has no output head. Give a causal language model."
            )
        self.device = model.get_input_embeddings().weight.device
        self._body = _body_of(model, self.layer)
        keywords = inspect.signature((self._body or model).forward).parameters
        # transformers renamed it in the course of version 5.
        self._cache_keyword = "cache" if "cache" in keywords else "past_key_values"
        self._packed = packed_weights(model)
        self._token = torch.zeros(1, 1, dtype=torch.long, device=self.device)
        self.vocabulary, self.is_plain = len(model.get_input_embeddings().weight), False

    def probe(self) -> None:
        """Learn how many logits there are, and whether the last linear layer alone makes them."""
        with torch.no_grad():
            # Large states, so that a soft cap can't pass for a straight line.
            loud = self.states(self._token)[0] * 64
            if len(loud) > 1:
                raise AftertasteError(
                    f"{type(self.model).__name__} puts tokens of its own before the text, as "
                    "prompt tuning does, and can't be scored. Give a model without them."
                )
            plain = self.layer(loud).float()
            self.vocabulary = plain.shape[-1]
            self.is_plain = torch.equal(plain, self._through_model(loud).float().to(plain.device))

    def states(self, ids: torch.Tensor, cache: Any = None) -> torch.Tensor:
        """Run the model as far as the head, and return what the head would have been given.

        `cache` holds the keys and values of tokens that come before `ids`.
        """
        caught, past = [], {} if cache is None else {self._cache_keyword: cache}

        def catch(_: Any, arguments: tuple[torch.Tensor, ...]) -> None:
            caught.append(arguments[0])
            raise StopPass

        hook = self.layer.register_forward_pre_hook(this_thread_only(catch), prepend=True)
        # Padding is on the right, where a causal model can't see it. So no mask is needed, and
        # attention can use its fused kernel.
        with hook, fast_products(self.device, self._packed), suppress(StopPass):
            self.model(input_ids=ids, use_cache=cache is not None, **past)
        return caught[0] if caught else torch.empty(0)

    def logits(self, states: torch.Tensor) -> torch.Tensor:
        with fast_products(self.device, self._packed):
            return self.layer(states) if self.is_plain else self._through_model(states)

    def _through_model(self, states: torch.Tensor) -> torch.Tensor:
        swap = this_thread_only(lambda *_: (states[None],))
        hook = self.layer.register_forward_pre_hook(swap, prepend=True)
        body = self._body
        with hook, nullcontext() if body is None else forward_replaced(body, self._remembered):
            return self.model(input_ids=self._token, use_cache=False).logits[0]

    def _remembered(self, forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """The body's answer for the stand-in token is thrown away, so it is computed only once."""
        if not hasattr(self, "_answer"):
            self._answer = forward(*args, **kwargs)
        return self._answer


def _body_of(model: Any, head: torch.nn.Module) -> Any:
    """The model less its head, if it has such a part. An adapter's `base_model` still holds it."""
    while head in model.modules():
        if (inner := getattr(model, "base_model", model)) is model:
            return None
        model = inner
    return model


def rows_in_cache(logits: torch.Tensor) -> int:
    """How many rows of `logits` to reduce at a time."""
    return max(_CACHED_LOGITS // logits.shape[1], 1) if logits.is_cpu else len(logits)


def head_statistics(logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    """A row for each of `HEAD_STATISTICS`, in float32. Overwrites `logits`."""
    rows = rows_in_cache(logits)
    blocks = zip(logits.split(rows), targets.to(logits.device).split(rows), strict=True)
    sums = torch.cat([_sums(block.float(), wanted) for block, wanted in blocks], dim=1)
    true, total, norm, mass, first, second, top_ids = sums
    log_mass, mean = mass.log(), first / mass
    deviation = (second / mass - mean**2).clamp(min=0).sqrt()
    average = total / logits.shape[1]
    spread = (norm**2 / logits.shape[1] - average**2).clamp(min=1e-12).sqrt()
    logit_z = (true - average) / spread
    return torch.stack([true - log_mass, mean - log_mass, deviation, -log_mass, logit_z, top_ids])


def _sums(x: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    # NumPy's argmax uses vector instructions; PyTorch's, on a CPU, doesn't.
    top_ids = torch.from_numpy(x.numpy().argmax(1)) if x.is_cpu else x.argmax(1)
    x -= x.gather(1, top_ids[:, None])
    true = x.gather(1, targets[:, None])[:, 0]
    # A model may rule tokens out with minus infinity; the mean logit has to stay finite.
    total, norm = x.clamp_(min=-1e4).sum(1), torch.linalg.vector_norm(x, dim=1)
    # On a CPU, exp goes to MKL, which takes five times as long as exp2 on an AMD core.
    weights = (x.clamp_(min=LOWEST_LOG_PROB) * math.log2(math.e)).exp2_()
    mass, first, second = weights.sum(1), weights.mul_(x).sum(1), weights.mul_(x).sum(1)
    return torch.stack([true, total, norm, mass, first, second, top_ids.float()])
