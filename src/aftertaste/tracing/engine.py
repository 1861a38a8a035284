"""One loaded model: batches of windows in, token statistics and pooled states out."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch.utils.checkpoint import checkpoint

from aftertaste.errors import AftertasteError, first_line, is_out_of_memory, notice
from aftertaste.tracing.baseline import Baseline
from aftertaste.tracing.head import Head, StopPass, token_statistics
from aftertaste.tracing.heap import keep_freed_memory
from aftertaste.tracing.identity import blocks
from aftertaste.tracing.pieces import Arrays, Outcome, Piece, Wanted

LOGITS_IN_A_SLICE = 1 << 25


class Engine:
    def __init__(self, model: Any) -> None:
        self.model = model
        self.blocks = blocks(model)
        self._most_tokens: float = float("inf")
        self._slice = LOGITS_IN_A_SLICE
        self._baseline: Baseline | None = None
        if model.device.type == "cpu":
            keep_freed_memory()
        with self._evaluating():
            self.head = Head(model)
            self._check_causal()

    def run(
        self, pieces: Sequence[Piece], wanted: Wanted, ordinary: Sequence[np.ndarray]
    ) -> list[Outcome]:
        """A batch that fails is halved, so that a failure costs only the window that caused it.

        `ordinary` holds the tokens that the baseline is taken from.
        """
        tokens = len(pieces) * max(len(piece.ids) for piece in pieces)
        if len(pieces) == 1 or tokens <= self._most_tokens:
            try:
                with self._evaluating(), torch.no_grad():
                    baseline = self._baseline_from(ordinary) if wanted.head else None
                    results = zip(pieces, self._forward(pieces, wanted, baseline), strict=True)
                    return [
                        r if _finite(r) else self._widened(p, wanted, baseline) for p, r in results
                    ]
            except (RuntimeError, MemoryError, IndexError, ValueError) as error:
                short_of_memory, cause = is_out_of_memory(error), first_line(error)
            # Only here, past the handler, are the failed pass's tensors free.
            if short_of_memory:
                self._shrink(tokens, len(pieces) == 1)
            if len(pieces) == 1:
                if short_of_memory and self._slice >= self.head.vocabulary * 8:
                    return self.run(pieces, wanted, ordinary)
                return ["out of memory: lower --window" if short_of_memory else f"failed: {cause}"]
        half = len(pieces) // 2
        return self.run(pieces[:half], wanted, ordinary) + self.run(pieces[half:], wanted, ordinary)

    def gradient_norm(self, ids: np.ndarray) -> float:
        """The norm, over all weights, of the gradient of the mean loss; NaN if memory is short."""
        weights = [p for p in self.model.parameters() if p.is_floating_point()]
        frozen = [p.requires_grad_(True) for p in weights if not p.requires_grad]
        try:
            with self._evaluating(), torch.enable_grad():
                gradients = torch.autograd.grad(self._mean_loss(ids), weights, allow_unused=True)
            norms = [g.float().norm().to(self.head.device) for g in gradients if g is not None]
            return torch.stack(norms).norm().item()
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
            notice("gradient_norm ran out of memory and is left empty. Lower --window.")
            return float("nan")
        finally:
            for parameter in frozen:
                parameter.requires_grad_(False)

    def _mean_loss(self, ids: np.ndarray) -> torch.Tensor:
        tokens = torch.tensor(ids, dtype=torch.long, device=self.head.device)
        states, rows = self.head.states(tokens[None])[0, :-1], self._rows_in_a_slice()

        def loss(part: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
            logits = self.head.logits(part).float()
            return torch.nn.functional.cross_entropy(logits, targets.to(logits.device)) * len(part)

        if len(states) <= rows:
            return loss(states, tokens[1:]) / len(states)
        slices = zip(states.split(rows), tokens[1:].split(rows), strict=True)
        losses = [checkpoint(loss, *pair, use_reentrant=False) for pair in slices]
        return torch.stack(losses).sum() / len(states)

    def _baseline_from(self, ordinary: Sequence[np.ndarray]) -> Baseline:
        """An engine serves one tokenizer, so the first answer holds."""
        if self._baseline is None:
            baseline = Baseline.of(self.head, ordinary)
            if not baseline.is_finite:
                with _in_float32(self.model):
                    baseline = Baseline.of(self.head, ordinary)
            self._baseline = baseline
        return self._baseline

    def _forward(
        self, pieces: Sequence[Piece], wanted: Wanted, baseline: Baseline | None
    ) -> list[Arrays]:
        length = max(len(piece.ids) for piece in pieces)
        ids = np.zeros((len(pieces), length), dtype=np.int64)
        scored = np.zeros(ids.shape, dtype=bool)
        pooling = np.zeros((len(pieces), 2, length), dtype=np.float32)
        for row, piece in enumerate(pieces):
            span = slice(len(piece.ids) - piece.scored, len(piece.ids))
            ids[row, : span.stop], scored[row, span] = piece.ids, True
            if piece.pooling is not None:
                pooling[row, :, span] = piece.pooling
        tokens, weights, positions = (
            torch.from_numpy(array).to(self.head.device)
            for array in (ids, pooling, np.flatnonzero(scored))
        )
        with self._pooling(wanted, weights) as pooled:
            states = self.head.states(tokens)
        results: list[Arrays] = [{} for _ in pieces]
        if baseline:
            before = states.flatten(0, 1)[positions.to(states.device) - 1]
            targets = tokens.flatten()[positions]
            measured = baseline.measure(before, targets), self._statistics(before, targets)
            table = torch.cat(measured).cpu().numpy()
            own = len(measured[0])
            parts = np.split(table, np.cumsum([piece.scored for piece in pieces[:-1]]), axis=1)
            for result, part in zip(results, parts, strict=True):
                result["baseline"], result["statistics"], top_ids = np.split(part, [own, -1])
                result["top_ids"] = top_ids[0].astype(np.int32)
        if pooled:
            stacked = torch.stack([pooled[layer] for layer in wanted.layers], dim=1).cpu().numpy()
            for result, sums in zip(results, stacked, strict=True):
                result.update({f"pooled.{n}": s for n, s in zip(wanted.layers, sums, strict=True)})
        return results

    def _statistics(self, states: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        count = -(-len(states) // self._rows_in_a_slice())
        slices = zip(states.tensor_split(count), targets.tensor_split(count), strict=True)
        return torch.cat([token_statistics(self.head.logits(s), t) for s, t in slices], dim=1)

    def _rows_in_a_slice(self) -> int:
        return max(self._slice // self.head.vocabulary, 1)

    @contextmanager
    def _pooling(self, wanted: Wanted, weights: torch.Tensor) -> Iterator[dict[int, torch.Tensor]]:
        pooled: dict[int, torch.Tensor] = {}
        layer_of = {self.blocks[layer]: layer for layer in wanted.layers}

        def pool(block: torch.nn.Module, _: Any, output: Any) -> None:
            states = output if isinstance(output, torch.Tensor) else output[0]
            pooled[layer_of[block]] = (weights.to(states.device) @ states.float()).to(
                weights.device
            )
            if not wanted.head and len(pooled) == len(layer_of):
                raise StopPass

        with ExitStack() as hooks:
            for block in layer_of:
                hooks.enter_context(block.register_forward_hook(pool))
            yield pooled

    def _widened(self, piece: Piece, wanted: Wanted, baseline: Baseline | None) -> Outcome:
        if self.model.dtype != torch.float32:
            notice("Reduced precision overflowed on some files; they are run again in float32.")
            with _in_float32(self.model):
                (result,) = self._forward([piece], wanted, baseline)
            if _finite(result):
                return result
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

    @contextmanager
    def _evaluating(self) -> Iterator[None]:
        """A caller's model may be in training mode; it is handed back as it came."""
        training = self.model.training
        self.model.eval()
        try:
            yield
        finally:
            self.model.train(training)


def _finite(result: Arrays) -> bool:
    return all(np.isfinite(array).all() for array in result.values())


@contextmanager
def _in_float32(model: torch.nn.Module) -> Iterator[None]:
    """Widen each module only while it runs, since a whole float32 copy may not fit."""
    narrow: dict[torch.nn.Parameter, torch.Tensor] = {}

    def widen(module: torch.nn.Module, _: Any) -> None:
        for parameter in module.parameters(recurse=False):
            if parameter.is_floating_point():
                narrow.setdefault(parameter, parameter.data)
                parameter.data = parameter.data.float()

    def restore(module: torch.nn.Module, *_: Any) -> None:
        for parameter in module.parameters(recurse=False):
            parameter.data = narrow.pop(parameter, parameter.data)

    with ExitStack() as hooks:
        for module in model.modules():
            hooks.enter_context(module.register_forward_pre_hook(widen))
            hooks.enter_context(module.register_forward_hook(restore, always_call=True))
        yield
