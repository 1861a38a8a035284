"""Run one batch of windows through the model, and collect each window's named arrays."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from aftertaste._util.errors import AftertasteError, first_line, is_out_of_memory
from aftertaste.tracing.runtime.baseline import Baseline
from aftertaste.tracing.runtime.head import Head, head_statistics, rows_per_chunk
from aftertaste.tracing.runtime.hooks import StopPass, this_thread_only
from aftertaste.tracing.statistics import (
    BASELINE_STATISTICS,
    HEAD_STATISTICS,
    LayerStates,
    Output,
    Predictions,
    Statistic,
)
from aftertaste.tracing.windows import ModelInput


class Batch:
    """A batch of right-padded windows, and the tensors that its forward pass has produced so far.

    If `cache` holds the keys and values of their shared prefix, only the tokens after it are run.
    """

    def __init__(
        self, inputs: Sequence[ModelInput], device: torch.device, cache: Any = None
    ) -> None:
        self._cache = cache
        if cache is not None:
            inputs = [replace(each, ids=each.ids[each.shared :]) for each in inputs]
        ids = np.zeros((len(inputs), max(len(each.ids) for each in inputs)), dtype=np.int64)
        scored = np.zeros(ids.shape, dtype=bool)
        pooling = np.zeros((len(inputs), 2, ids.shape[1]), dtype=np.float32)
        for row, each in enumerate(inputs):
            span = slice(len(each.ids) - each.scored, len(each.ids))
            ids[row, : span.stop], scored[row, span] = each.ids, True
            if each.pooling is not None:
                pooling[row, :, span] = each.pooling
        self._ids, self._pooling, self._positions = (
            torch.from_numpy(array).to(device) for array in (ids, pooling, np.flatnonzero(scored))
        )
        self._counts = [each.scored for each in inputs]
        self._by_token: dict[str, torch.Tensor] = {}
        self._by_window: dict[str, torch.Tensor] = {}

    def run(
        self,
        head: Head,
        layers: torch.nn.ModuleList,
        outputs: Sequence[Output],
        baseline: Baseline | None,
        rows_per_slice: int,
    ) -> list[dict[str, np.ndarray]]:
        """Return each window's `outputs`. They stay on the device until the forward pass ends."""
        head_outputs = [output for output in outputs if output.layer is None]
        with self._hook_layers(layers, outputs, exit_early=not head_outputs):
            states = head.states(self._ids, self._cache)
        if head_outputs:
            predicting_states = states.flatten(0, 1)[self._positions.to(states.device) - 1]
            self._collect_head_outputs(
                head, predicting_states, head_outputs, baseline, rows_per_slice
            )
        columns = {name: list(values.cpu().numpy()) for name, values in self._by_window.items()}
        for name, values in self._by_token.items():
            columns[name] = np.split(values.cpu().numpy(), np.cumsum(self._counts[:-1]))
        return [
            {output.name: columns[output.name][row] for output in outputs}
            for row in range(len(self._counts))
        ]

    def _collect_head_outputs(
        self,
        head: Head,
        states: torch.Tensor,
        outputs: Sequence[Output],
        baseline: Baseline | None,
        rows_per_slice: int,
    ) -> None:
        """Compute the outputs of the LM head from final hidden states, a slice at a time."""
        targets = self._ids.flatten()[self._positions]
        if baseline:
            measured = baseline.token_statistics(states, targets)
            self._by_token.update(zip(BASELINE_STATISTICS, measured, strict=True))
        custom = {output.name: output.statistic for output in outputs if output.statistic}
        needs_standard = any(output.name in HEAD_STATISTICS for output in outputs)
        parts: dict[str, list[torch.Tensor]] = defaultdict(list)

        def reduce_slice(slice_states: torch.Tensor, slice_targets: torch.Tensor) -> None:
            """Reduce one slice. As a function, it frees its logits before the next are made."""
            logits = head.logits(slice_states)
            chunks = (
                t.split(rows_per_chunk(logits))
                for t in (logits, slice_targets.to(logits.device), slice_states)
            )
            for chunk, *rest in zip(*chunks, strict=True) if custom else ():
                predictions = Predictions(chunk.float(), *rest)
                for name, statistic in custom.items():
                    parts[name].append(_compute_statistic(statistic, predictions, len(chunk)))
            if needs_standard:  # This comes last, because it overwrites the logits.
                for name, row in zip(
                    HEAD_STATISTICS, head_statistics(logits, slice_targets), strict=True
                ):
                    parts[name].append(row.int() if name == "top_ids" else row)

        num_slices = -(-len(states) // rows_per_slice)
        for pair in zip(
            states.tensor_split(num_slices), targets.tensor_split(num_slices), strict=True
        ):
            reduce_slice(*pair)
        self._by_token.update({name: torch.cat(values) for name, values in parts.items()})

    @contextmanager
    def _hook_layers(
        self, layers: torch.nn.ModuleList, outputs: Sequence[Output], exit_early: bool
    ) -> Iterator[None]:
        """Hook the layers that `outputs` need. With `exit_early`, the last hook ends the pass."""
        remaining: dict[torch.nn.Module, list[Output]] = defaultdict(list)
        for output in outputs:
            if output.layer is not None:
                remaining[layers[output.layer]].append(output)

        @this_thread_only
        def collect(layer: torch.nn.Module, args: Any, kwargs: Any, result: Any) -> None:
            before = args[0] if args else kwargs["hidden_states"]
            after = result if isinstance(result, torch.Tensor) else result[0]
            self._collect_layer_outputs(before, after.float(), remaining.pop(layer, []))
            if exit_early and not remaining:
                raise StopPass

        with ExitStack() as hooks:
            for layer in remaining:
                hooks.enter_context(layer.register_forward_hook(collect, with_kwargs=True))
            yield

    def _collect_layer_outputs(
        self, before: torch.Tensor, after: torch.Tensor, outputs: list[Output]
    ) -> None:
        """Compute one layer's outputs from the hidden states before and after it."""
        pooling, states = self._pooling.to(after.device), None
        for output in outputs:
            if output.statistic is None:
                self._by_window[output.name] = pooling @ after
                continue
            if states is None:
                positions = self._positions.to(after.device)
                pair = (each.to(after.device).flatten(0, 1)[positions] for each in (before, after))
                states = LayerStates(*(each.float() for each in pair))
            values = _compute_statistic(output.statistic, states, len(self._positions))
            by_window = values.split(self._counts)
            if output.statistic.reduction == "none":
                self._by_token[output.name] = values
            elif output.statistic.reduction == "max":
                self._by_window[output.name] = torch.stack([each.amax(0) for each in by_window])
            else:  # Each window gives its share of the file's mean.
                shares = pooling[:, 0].amax(1)
                sums = (each.sum(0) * share for each, share in zip(by_window, shares, strict=True))
                self._by_window[output.name] = torch.stack(list(sums))


def _compute_statistic(
    statistic: Statistic, inputs: Predictions | LayerStates, num_tokens: int
) -> torch.Tensor:
    """Call a statistic and check its result.

    A faulty statistic ends the run. Otherwise it would be reported as a failure of every file.
    """
    name = statistic.function.__name__
    try:
        values = statistic(inputs)
    except Exception as error:
        if is_out_of_memory(error):
            raise
        raise AftertasteError(
            f"The statistic {name} raised {type(error).__name__}: {first_line(error)}. Fix it."
        ) from error
    if not isinstance(values, torch.Tensor) or values.shape[:1] != (num_tokens,):
        raise AftertasteError(
            f"The statistic {name} must return a tensor with a row for each token."
        )
    # A view would keep all the logits alive, and change when they are overwritten.
    return values.to(torch.float32, copy=True)
