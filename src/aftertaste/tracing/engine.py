"""One loaded model on one worker: it runs batches and measurements, and recovers from failures."""

import logging
from collections.abc import Callable, Hashable, Sequence
from contextlib import ExitStack
from typing import Any, TypeVar

import numpy as np
import torch
from torch.utils.checkpoint import checkpoint

from aftertaste.errors import AftertasteError, first_line, is_out_of_memory, notice
from aftertaste.tracing.baseline import Baseline
from aftertaste.tracing.forward import Batch
from aftertaste.tracing.head import Head
from aftertaste.tracing.hooks import borrowed, in_float32, this_thread_only, with_gradients
from aftertaste.tracing.identity import blocks
from aftertaste.tracing.jobs import Widened
from aftertaste.tracing.statistics import Measurement, Output
from aftertaste.tracing.windows import ModelInput

LOGITS_IN_A_SLICE = 1 << 25

Outcome = dict[str, np.ndarray] | str
"""What a window gave, or why it gave nothing."""
T = TypeVar("T")

logger = logging.getLogger(__name__)


class Engine:
    """A model on a worker. A measurement is handed one, for `model`, `blocks` and the methods
    `log_probs`, `gradients`, `attentions` and `once`.
    """

    def __init__(self, model: Any) -> None:
        self.model = model
        self.blocks = blocks(model)
        self._most_tokens: float = float("inf")
        self._slice = LOGITS_IN_A_SLICE
        self._kept: dict[Hashable, Any] = {}
        with borrowed(model):
            self.head = Head(model)
            self._check_causal()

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

    def gradients(self, ids: torch.Tensor) -> dict[str, torch.Tensor]:
        """The gradient of the mean loss, by the name of each floating-point weight that it uses."""
        weights = {n: p for n, p in self.model.named_parameters() if p.is_floating_point()}
        with with_gradients(list(weights.values())):
            loss = -self.log_probs(ids).mean()
            found = torch.autograd.grad(loss, list(weights.values()), allow_unused=True)
        return {name: g for name, g in zip(weights, found, strict=True) if g is not None}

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
        """The measurement's numbers, as lists; NaN if memory is short."""
        tokens = torch.tensor(ids, dtype=torch.long, device=self.head.device)
        try:
            with borrowed(self.model), torch.no_grad():
                value = measurement(self, tokens)
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
            return float("nan")
        return value.tolist() if isinstance(value, torch.Tensor) else np.asarray(value).tolist()

    def run(
        self,
        inputs: Sequence[ModelInput],
        outputs: Sequence[Output],
        snippets: Sequence[np.ndarray] | None,
    ) -> list[Outcome]:
        """A batch that fails is halved, so that a failure costs only the window that caused it.

        `snippets` are the tokens that the baseline is taken from, if `outputs` need it.
        """
        tokens = len(inputs) * max(len(each.ids) for each in inputs)
        if len(inputs) == 1 or tokens <= self._most_tokens:
            try:
                with borrowed(self.model), torch.no_grad():
                    baseline = self._baseline(snippets) if snippets else None
                    results = zip(inputs, self._forward(inputs, outputs, baseline), strict=True)
                    return [
                        result if _is_finite(result) else self._widened(each, outputs, baseline)
                        for each, result in results
                    ]
            except (RuntimeError, MemoryError, IndexError, ValueError) as error:
                short_of_memory, cause = is_out_of_memory(error), first_line(error)
            # Only here, past the handler, are the failed pass's tensors free.
            logger.debug("A batch of %d windows failed: %s", len(inputs), cause)
            if short_of_memory:
                self._shrink(tokens, len(inputs) == 1)
            if len(inputs) == 1:
                if short_of_memory and self._slice >= self.head.vocabulary * 8:
                    return self.run(inputs, outputs, snippets)
                return ["out of memory: lower --window" if short_of_memory else f"failed: {cause}"]
        halves = inputs[: len(inputs) // 2], inputs[len(inputs) // 2 :]
        return [outcome for half in halves for outcome in self.run(half, outputs, snippets)]

    def _baseline(self, snippets: Sequence[np.ndarray]) -> Baseline:
        """An engine serves one tokenizer, so the first answer holds."""

        def take() -> Baseline:
            baseline = Baseline.of(self.head, snippets)
            if baseline.is_finite:
                return baseline
            with in_float32(self.model):
                return Baseline.of(self.head, snippets)

        return self.once(Baseline, take)

    def _forward(
        self, inputs: Sequence[ModelInput], outputs: Sequence[Output], baseline: Baseline | None
    ) -> list[dict[str, np.ndarray]]:
        batch = Batch(inputs, self.head.device)
        return batch.run(self.head, self.blocks, outputs, baseline, self._rows_in_a_slice())

    def _rows_in_a_slice(self) -> int:
        return max(self._slice // self.head.vocabulary, 1)

    def _widened(
        self, window: ModelInput, outputs: Sequence[Output], baseline: Baseline | None
    ) -> Outcome:
        if self.model.dtype != torch.float32:
            notice("Reduced precision overflowed on some files; they are run again in float32.")
            with in_float32(self.model):
                (result,) = self._forward([window], outputs, baseline)
            if _is_finite(result):
                return Widened(result)
        return "failed: the model's output is not finite"

    def _shrink(self, tokens: int, alone: bool) -> None:
        torch.cuda.empty_cache()
        if alone:
            self._slice //= 4
        else:
            self._most_tokens = tokens // 2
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
