"""One loaded model on one worker: it runs batches and measurements, and recovers from failures."""

import logging
from collections.abc import Callable, Hashable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
import torch
from torch.utils.checkpoint import checkpoint

from aftertaste._util.errors import AftertasteError, first_line, is_out_of_memory, notice
from aftertaste.tracing.jobs import Widened
from aftertaste.tracing.models.identity import blocks, rotary_thresholds
from aftertaste.tracing.runtime.baseline import Baseline
from aftertaste.tracing.runtime.forward import Batch
from aftertaste.tracing.runtime.head import Head
from aftertaste.tracing.runtime.hooks import (
    borrowed,
    forward_replaced,
    in_float32,
    this_thread_only,
    with_gradients,
)
from aftertaste.tracing.runtime.kernels import fast_products
from aftertaste.tracing.runtime.prefixes import PrefixCache, Prefixes
from aftertaste.tracing.statistics import Measurement, Output
from aftertaste.tracing.windows import ModelInput

LOGITS_IN_A_SLICE = 1 << 25
_OUT_OF_MEMORY = "out of memory: lower --window"
# Limits that a lack of memory has lowered are lifted again after at most this many batches.
_MOST_PATIENCE = 63
# After this many overflows, if they are most of the windows, reduced precision isn't tried again.
_OVERFLOWS_TO_CHANGE_OVER = 4

Outcome = dict[str, np.ndarray] | str
"""What a window gave, or why it gave nothing."""
T = TypeVar("T")

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Limits:
    """How much goes on the device at once."""

    batch_tokens: float
    slice_logits: int


class Engine:
    """A model on a worker. A measurement is handed one, for `model`, `blocks` and the methods
    `log_probs`, `gradients`, `attentions` and `once`.
    """

    def __init__(self, model: Any, *, is_whole: bool = True) -> None:
        """A model that lacks its later blocks can't be probed, and has been when it was whole."""
        self.model = model
        self.blocks = blocks(model)
        self._thresholds = rotary_thresholds(model)
        self._limits = self._unlimited = _Limits(float("inf"), LOGITS_IN_A_SLICE)
        self._held_for = self._patience = 0
        self._windows = self._overflows = 0
        self._kept: dict[Hashable, Any] = {}
        # LLM.int8() picks its outlier columns from the whole batch, so windows would mix.
        self._runs_alone = bool(getattr(model, "is_loaded_in_8bit", False))
        self.head = Head(model)
        if is_whole:
            with borrowed(model):
                self.head.probe()
                self._check_causal()
        self._prefixes = Prefixes(self.head)

    def log_probs(self, ids: torch.Tensor) -> torch.Tensor:
        """ℓ for each token after the first. Under `torch.enable_grad`, it has gradients."""
        states, rows = self.head.states(ids[None])[0, :-1], self._rows_in_a_slice()

        def of_slice(part: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
            logits = self.head.logits(part).float()
            targets = targets.to(logits.device)
            return -torch.nn.functional.cross_entropy(logits, targets, reduction="none")

        if len(states) <= rows:
            return of_slice(states, ids[1:])
        slices = zip(states.split(rows), ids[1:].split(rows), strict=True)
        return torch.cat([checkpoint(of_slice, *pair, use_reentrant=False) for pair in slices])

    def gradients(
        self, ids: torch.Tensor, reduce: Callable[[torch.Tensor], torch.Tensor] = lambda g: g
    ) -> dict[str, torch.Tensor]:
        """The gradient of the mean loss, by the name of each floating-point weight that it uses.

        `reduce` is applied to each as soon as it is known, so that they never all exist at once.
        """
        weights = {n: p for n, p in self.model.named_parameters() if p.is_floating_point()}
        if skipped := len(list(self.model.parameters())) - len(weights):
            notice(
                f"Quantised weights have no gradients, so {skipped} tensors are left out, and "
                f"gradients cover the other {len(weights)}."
            )
        found: dict[str, torch.Tensor] = {}

        def keep(name: str, gradient: torch.Tensor) -> torch.Tensor:
            found[name] = reduce(gradient)
            return gradient.new_zeros(()).expand_as(gradient)

        with with_gradients(list(weights.values())), ExitStack() as hooks:
            for name, weight in weights.items():
                hooks.enter_context(weight.register_hook(partial(keep, name)))
            loss = -self.log_probs(ids).mean()
            whole = torch.autograd.grad(loss, list(weights.values()), allow_unused=True)
        # PyTorch 2.6 drops the hook of a weight that a custom function saved in a checkpoint.
        return {
            name: found[name] if name in found else reduce(gradient)
            for name, gradient in zip(weights, whole, strict=True)
            if gradient is not None
        }

    def attentions(self, ids: torch.Tensor) -> list[torch.Tensor]:
        """Heads × queries × keys, for each block that has attention. It uses the slow kernel."""
        found: dict[int, torch.Tensor] = {}

        def catcher(layer: int) -> Callable[..., None]:
            def catch(_: Any, __: Any, result: Any) -> None:
                for value in result[1:] if isinstance(result, tuple) else ():
                    if isinstance(value, torch.Tensor) and value.shape[2:] == (len(ids), len(ids)):
                        found.setdefault(layer, value[0])

            return this_thread_only(catch)

        with ExitStack() as undo:
            undo.callback(
                self.model.set_attn_implementation, self.model.config._attn_implementation
            )
            self.model.set_attn_implementation("eager")
            for layer, block in enumerate(self.blocks):
                for module in block.children():
                    undo.enter_context(module.register_forward_hook(catcher(layer)))
            self.head.states(ids[None])
        if not found:
            raise AftertasteError(
                f"{type(self.model).__name__} shows no attention weights. Drop that attack."
            )
        return list(found.values())

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        """What `make` returned when this engine was first asked for `key`."""
        if key not in self._kept:
            self._kept[key] = make()
        return self._kept[key]

    def measure(self, measurement: Measurement, ids: np.ndarray) -> Any:
        """The measurement's numbers, as lists; NaN if memory is short.

        A second try keeps no block's activations, and computes them again for the gradients.
        """
        tokens = torch.tensor(ids, dtype=torch.long, device=self.head.device)
        for recomputed in ((), self.blocks):
            try:
                with borrowed(self.model), torch.no_grad(), ExitStack() as undo:
                    for block in recomputed:
                        undo.enter_context(forward_replaced(block, self._checkpointed))
                    value = measurement(self, tokens)
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
            else:
                return (value if isinstance(value, torch.Tensor) else np.asarray(value)).tolist()
        return float("nan")

    def run(
        self,
        inputs: Sequence[ModelInput],
        outputs: Sequence[Output],
        snippets: Sequence[np.ndarray] | None,
    ) -> list[Outcome]:
        """Each window's outcome. `snippets` give the baseline, if `outputs` need it.

        Limits that a batch had to lower are lifted after it. Each time that memory runs out
        again, they hold for twice as many batches.
        """
        before = self._limits
        outcomes = self._in_parts(inputs, outputs, snippets)
        if _OUT_OF_MEMORY in outcomes:  # That window fits under no limits, so it teaches nothing.
            self._limits = before
        elif self._limits != before:
            self._held_for = self._patience
            self._patience = min(2 * self._patience + 1, _MOST_PATIENCE)
        elif self._held_for:
            self._held_for -= 1
        else:
            self._patience //= 2
        if not self._held_for:
            self._limits = self._unlimited
        return outcomes

    def _in_parts(
        self,
        inputs: Sequence[ModelInput],
        outputs: Sequence[Output],
        snippets: Sequence[np.ndarray] | None,
    ) -> list[Outcome]:
        """A batch that fails is halved, so that a failure costs only the window that caused it."""
        lengths = [len(each.ids) for each in inputs]
        tokens, alone = len(inputs) * max(lengths), len(inputs) == 1
        # Padding would carry a short window past the length at which the model changes.
        straddles = any(min(lengths) <= length < max(lengths) for length in self._thresholds)
        together = tokens <= self._limits.batch_tokens and not (straddles or self._runs_alone)
        if alone or together:
            try:
                with borrowed(self.model), torch.no_grad():
                    baseline = self._baseline(snippets) if snippets else None
                    return self._without_overflow(inputs, outputs, baseline)
            except (RuntimeError, MemoryError, IndexError, ValueError) as error:
                short_of_memory, cause = is_out_of_memory(error), first_line(error)
            # Only here, past the handler, are the failed pass's tensors free.
            logger.debug("A batch of %d windows failed: %s", len(inputs), cause)
            if short_of_memory:
                self._shrink(tokens, alone)
            if alone:
                if short_of_memory and self._rows_in_a_slice() >= 8:
                    return self._in_parts(inputs, outputs, snippets)
                return [_OUT_OF_MEMORY if short_of_memory else f"failed: {cause}"]
        halves = inputs[: len(inputs) // 2], inputs[len(inputs) // 2 :]
        return [outcome for half in halves for outcome in self._in_parts(half, outputs, snippets)]

    def _without_overflow(
        self, inputs: Sequence[ModelInput], outputs: Sequence[Output], baseline: Baseline | None
    ) -> list[Outcome]:
        """Windows that overflow reduced precision are run again, together, in float32."""
        found: dict[int, Outcome] = {}
        changed_over = self._overflows >= max(_OVERFLOWS_TO_CHANGE_OVER, self._windows // 2 + 1)
        if not changed_over:
            results = self._forward(inputs, outputs, baseline, self._shared_prefix(inputs))
            found = {row: result for row, result in enumerate(results) if _is_finite(result)}
        again = [row for row in range(len(inputs)) if row not in found]
        if again and self.model.dtype != torch.float32:
            notice(
                "Reduced precision overflowed on most files, so the rest are run in float32."
                if changed_over
                else "Reduced precision overflowed on some files; they are run again in float32."
            )
            with in_float32(self.model, self.blocks):
                results = self._forward([inputs[row] for row in again], outputs, baseline)
            pairs = zip(again, results, strict=True)
            found |= {row: Widened(result) for row, result in pairs if _is_finite(result)}
        if not changed_over:
            self._windows += len(inputs)
            self._overflows += sum(row in found for row in again)
        broken = "failed: the model's output is not finite"
        return [found.get(row, broken) for row in range(len(inputs))]

    def _baseline(self, snippets: Sequence[np.ndarray]) -> Baseline:
        """An engine serves one tokenizer, so the first answer holds."""

        def take() -> Baseline:
            baseline = Baseline.of(self.head, snippets)
            if baseline.is_finite:
                return baseline
            with in_float32(self.model, self.blocks):
                return Baseline.of(self.head, snippets)

        return self.once(Baseline, take)

    def _shared_prefix(self, inputs: Sequence[ModelInput]) -> PrefixCache | None:
        """None if there is none, or if the model would read it differently on its own."""
        shared, longest = inputs[0].shared, max(len(each.ids) for each in inputs)
        if not shared or any(shared <= length < longest for length in self._thresholds):
            return None
        if self._runs_alone or not self._prefixes.can_be_shared:
            return None
        return self._prefixes.cache_of(inputs[0].ids[:shared])

    def _forward(
        self,
        inputs: Sequence[ModelInput],
        outputs: Sequence[Output],
        baseline: Baseline | None,
        prefix: PrefixCache | None = None,
    ) -> list[dict[str, np.ndarray]]:
        batch = Batch(inputs, self.head.device, prefix)
        return batch.run(self.head, self.blocks, outputs, baseline, self._rows_in_a_slice())

    def _checkpointed(self, forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        def block(*given: Any) -> Any:
            with fast_products(self.head.device):  # Both runs have to take the same kernels.
                return forward(*given, **kwargs)

        return checkpoint(block, *args, use_reentrant=False)

    def _rows_in_a_slice(self) -> int:
        return max(self._limits.slice_logits // self.head.vocabulary, 1)

    def _shrink(self, tokens: int, alone: bool) -> None:
        self._prefixes.clear()
        torch.cuda.empty_cache()
        if alone:
            self._limits = replace(self._limits, slice_logits=self._limits.slice_logits // 4)
        else:
            self._limits = replace(self._limits, batch_tokens=tokens // 2)
            notice("The device ran out of memory, so the run goes on with smaller batches.")

    def _check_causal(self) -> None:
        """An encoder loads as a causal model without complaint, and then reads the answers."""
        with torch.no_grad():
            ids = torch.tensor([[5, 6, 7, 8], [5, 6, 9, 10]], device=self.head.device)
            first, second = self.head.states(ids).float()
        early, late = ((first - second).abs()[span].mean() for span in (slice(2), slice(2, 4)))
        rounding = 8 * torch.finfo(self.model.dtype).eps * first.abs().mean()
        if early > max(rounding, 1e-3 * late):
            raise AftertasteError(
                f"{type(self.model).__name__} looks ahead in the text, as an encoder does. "
                "Give a decoder-only model."
            )


def _is_finite(result: dict[str, np.ndarray]) -> bool:
    return all(np.isfinite(array).all() for array in result.values())
