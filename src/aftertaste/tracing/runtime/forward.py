"""One batch through the model: padded windows in, each window's named arrays out."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from aftertaste._util.errors import AftertasteError, first_line, is_out_of_memory
from aftertaste.tracing.runtime.baseline import Baseline
from aftertaste.tracing.runtime.head import Head, head_statistics, rows_in_cache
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
    """Windows padded on the right, and the tensors that a pass over them has given so far.

    With the `cache` of their shared prefix, only what follows that is run.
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
        blocks: torch.nn.ModuleList,
        outputs: Sequence[Output],
        baseline: Baseline | None,
        rows_in_a_slice: int,
    ) -> list[dict[str, np.ndarray]]:
        """Each window's `outputs`. They stay on the device until the pass is over."""
        at_head = [output for output in outputs if output.layer is None]
        with self._reading_layers(blocks, outputs, then_stop=not at_head):
            states = head.states(self._ids, self._cache)
        if at_head:
            predicting = states.flatten(0, 1)[self._positions.to(states.device) - 1]
            self._read_head(head, predicting, at_head, baseline, rows_in_a_slice)
        columns = {name: list(values.cpu().numpy()) for name, values in self._by_window.items()}
        for name, values in self._by_token.items():
            columns[name] = np.split(values.cpu().numpy(), np.cumsum(self._counts[:-1]))
        return [
            {output.name: columns[output.name][row] for output in outputs}
            for row in range(len(self._counts))
        ]

    def _read_head(
        self,
        head: Head,
        states: torch.Tensor,
        outputs: Sequence[Output],
        baseline: Baseline | None,
        rows_in_a_slice: int,
    ) -> None:
        targets = self._ids.flatten()[self._positions]
        if baseline:
            measured = baseline.measure(states, targets)
            self._by_token.update(zip(BASELINE_STATISTICS, measured, strict=True))
        own = {output.name: output.statistic for output in outputs if output.statistic}
        standard = any(output.name in HEAD_STATISTICS for output in outputs)
        parts: dict[str, list[torch.Tensor]] = defaultdict(list)

        def read_slice(some: torch.Tensor, true: torch.Tensor) -> None:
            """A function, so that one slice's logits are freed before the next are made."""
            logits = head.logits(some)
            cut = (t.split(rows_in_cache(logits)) for t in (logits, true.to(logits.device), some))
            for block, *rest in zip(*cut, strict=True) if own else ():
                predictions = Predictions(block.float(), *rest)
                for name, statistic in own.items():
                    parts[name].append(_computed(statistic, predictions, len(block)))
            if standard:  # Last, since it overwrites the logits.
                for name, row in zip(HEAD_STATISTICS, head_statistics(logits, true), strict=True):
                    parts[name].append(row.int() if name == "top_ids" else row)

        count = -(-len(states) // rows_in_a_slice)
        for pair in zip(states.tensor_split(count), targets.tensor_split(count), strict=True):
            read_slice(*pair)
        self._by_token.update({name: torch.cat(values) for name, values in parts.items()})

    @contextmanager
    def _reading_layers(
        self, blocks: torch.nn.ModuleList, outputs: Sequence[Output], then_stop: bool
    ) -> Iterator[None]:
        unread: dict[torch.nn.Module, list[Output]] = defaultdict(list)
        for output in outputs:
            if output.layer is not None:
                unread[blocks[output.layer]].append(output)

        @this_thread_only
        def read(block: torch.nn.Module, args: Any, kwargs: Any, result: Any) -> None:
            before = args[0] if args else kwargs["hidden_states"]
            after = result if isinstance(result, torch.Tensor) else result[0]
            self._read_layer(before, after.float(), unread.pop(block, []))
            if then_stop and not unread:
                raise StopPass

        with ExitStack() as hooks:
            for block in unread:
                hooks.enter_context(block.register_forward_hook(read, with_kwargs=True))
            yield

    def _read_layer(self, before: torch.Tensor, after: torch.Tensor, outputs: list[Output]) -> None:
        pooling, states = self._pooling.to(after.device), None
        for output in outputs:
            if output.statistic is None:
                self._by_window[output.name] = pooling @ after
                continue
            if states is None:
                positions = self._positions.to(after.device)
                pair = (each.to(after.device).flatten(0, 1)[positions] for each in (before, after))
                states = LayerStates(*(each.float() for each in pair))
            values = _computed(output.statistic, states, len(self._positions))
            by_window = values.split(self._counts)
            if output.statistic.reduction == "none":
                self._by_token[output.name] = values
            elif output.statistic.reduction == "max":
                self._by_window[output.name] = torch.stack([each.amax(0) for each in by_window])
            else:  # Each window gives its share of the file's mean.
                shares = pooling[:, 0].amax(1)
                sums = (each.sum(0) * share for each, share in zip(by_window, shares, strict=True))
                self._by_window[output.name] = torch.stack(list(sums))


def _computed(statistic: Statistic, given: Predictions | LayerStates, tokens: int) -> torch.Tensor:
    """A faulty statistic ends the run, so that it isn't taken for a fault of every file."""
    name = statistic.function.__name__
    try:
        values = statistic(given)
    except Exception as error:
        if is_out_of_memory(error):
            raise
        raise AftertasteError(
            f"The statistic {name} raised {type(error).__name__}: {first_line(error)}. Mend it."
        ) from error
    if not isinstance(values, torch.Tensor) or values.shape[:1] != (tokens,):
        raise AftertasteError(
            f"The statistic {name} must return a tensor with a row for each token."
        )
    # A view would keep all the logits alive, and change when they are overwritten.
    return values.to(torch.float32, copy=True)
