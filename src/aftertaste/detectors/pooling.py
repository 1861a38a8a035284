"""Learned pooling: a small network decides what to take from each token's state.

A plain mean drowns the few tokens that tell two sources apart. The network sees every state of one
early layer, and pools its units by mean, by maximum and by attention.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from aftertaste.detectors.features import feature_set
from aftertaste.detectors.network import new_layer
from aftertaste.detectors.parts import Average, Part
from aftertaste.detectors.storable import storable
from aftertaste.detectors.training import FOLDS, TrainingData
from aftertaste.stats.linear import Linear
from aftertaste.tracing import LayerStates, Trace, layer_statistic

if TYPE_CHECKING:
    from torch import Tensor

TOKENS, WIDTH = 128, 512
UNITS, HEADS = 64, 32
TRAINED_UNITS = FOLDS * (UNITS + HEADS)
EPOCHS, FEWEST_STEPS, LEARNING_RATE, WEIGHT_DECAY = 2, 300, 3e-3, 0.1
# At 128 kB a row, in the store and again on the scratch disk, more rows than this are too many.
ROWS = range(4000, 100_001)
_ROWS_FOR_WHITENING = 512
_IGNORED = -1e4


@layer_statistic(reduction="none", dtype="float16", first=TOKENS)
def unit_tokens(states: LayerStates) -> "Tensor":
    """Each state, scaled to unit RMS. One wider than `WIDTH` is folded with mixed signs."""
    import torch

    width = states.after.shape[1]
    unit = torch.nn.functional.rms_norm(states.after, (width,), eps=1e-12)
    if width <= WIDTH:
        return unit
    signs = 1 - 2 * (torch.arange(width, device=unit.device) ** 2 * 2654435761 >> 20 & 1)
    padded = torch.nn.functional.pad(unit * signs, (0, -width % WIDTH))
    return padded.view(len(unit), -1, WIDTH).sum(1)


@feature_set("token_states/1", needs=[unit_tokens], head=False, per_layer=True)
def token_states(trace: Trace, layer: int) -> np.ndarray:
    """`TOKENS` states, with rows of zeros after the file's end."""
    states = trace.statistic(unit_tokens, layer)
    return np.pad(states, ((0, TOKENS - len(states)), (0, 0)))


@storable("token_pooling")
@dataclass(frozen=True)
class TokenPooling:
    """A linear layer for each token, `UNITS` values and then `HEADS` attention logits wide."""

    weights: np.ndarray
    biases: np.ndarray
    output: Linear

    def margins(self, table: np.ndarray) -> np.ndarray:
        present = table.view(np.uint16).any(axis=2, keepdims=True)
        flat = table.reshape(-1, table.shape[2]).astype(np.float32, copy=False)
        hidden = (flat @ self.weights.T + self.biases).reshape(*table.shape[:2], -1)
        values, logits = hidden[..., :UNITS], np.where(present, hidden[..., UNITS:], _IGNORED)
        active = values.clip(min=0) * present
        attention = np.exp(logits - logits.max(axis=1, keepdims=True))
        attention = np.tile(attention / attention.sum(axis=1, keepdims=True), UNITS // HEADS)
        pooled = (
            active.sum(1) / present.sum(1).clip(min=1),
            active.max(1),
            (attention * values).sum(1),
        )
        return self.output.margins(np.hstack(pooled))


def _learn_pooling(data: TrainingData) -> tuple[Average, np.ndarray]:
    """A network for each fold, all trained side by side so that each row is read once an epoch."""
    import torch
    from torch.nn import functional

    from aftertaste.tracing.runtime.kernels import fast_products

    random, count = np.random.default_rng(data.seed), len(data.labels)
    labels, folds = (torch.from_numpy(a).to(data.device) for a in (data.labels, data.folds))

    def read(rows: np.ndarray) -> tuple["Tensor", "Tensor"]:
        states = torch.from_numpy(next(data.tables(rows))).to(data.device).float()
        present = states.abs().amax(2) > 0
        length = max(int(present.sum(1).max()), 1)
        return states[:, :length], present[:, :length]

    sample, present = read(random.permutation(count)[:_ROWS_FOR_WHITENING])
    centre, whitening = _whitening(sample[present])
    first = new_layer(len(centre), TRAINED_UNITS, random, data.device)
    last = new_layer(3 * UNITS, FOLDS, random, data.device)

    def on_states() -> tuple["Tensor", "Tensor"]:
        weights = first[0] @ whitening
        return weights, first[1] - weights @ centre

    def margins_of(rows: np.ndarray) -> "Tensor":
        """Rows × folds."""
        states, present = read(rows)
        hidden = functional.linear(states, *on_states()).unflatten(2, (FOLDS, -1))
        (values, logits), present = hidden.split([UNITS, HEADS], 3), present[:, :, None, None]
        active = values.relu() * present
        attention = logits.masked_fill(~present, _IGNORED).softmax(1)
        attended = (attention[..., None, :] * values.unflatten(3, (-1, HEADS))).sum(1).flatten(2)
        pooled = active.sum(1) / present.sum(1).clamp(min=1), active.max(1).values, attended
        return (torch.cat(pooled, 2) * last[0]).sum(2) + last[1]

    epochs, in_an_epoch = schedule_for(count)
    steps = [
        r for _ in range(epochs) for r in np.array_split(random.permutation(count), in_an_epoch)
    ]
    optimizer = torch.optim.AdamW(first + last, LEARNING_RATE, weight_decay=WEIGHT_DECAY)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.1, len(steps))
    numbers = torch.arange(FOLDS, device=data.device)
    with fast_products(torch.device(data.device)):
        with torch.enable_grad():
            for rows in steps:
                wanted, learns = labels[rows, None].expand(-1, FOLDS), folds[rows, None] != numbers
                optimizer.zero_grad()
                functional.binary_cross_entropy_with_logits(
                    margins_of(rows), wanted.float(), learns.float()
                ).backward()
                optimizer.step()
                schedule.step()
        with torch.no_grad():
            batches = np.array_split(np.arange(count), in_an_epoch)
            margins = torch.cat([margins_of(rows) for rows in batches]).cpu().numpy()
            weights, biases, outputs = (w.detach().cpu().numpy() for w in (*on_states(), last[0]))
    # Each network is measured from its average training row, so that the folds' margins line up.
    usual = np.array([margins[data.folds != fold, fold].mean() for fold in range(FOLDS)])
    offsets = last[1].detach().cpu().numpy() - usual
    networks = [
        TokenPooling(*layer, Linear(outputs[fold], float(offsets[fold])))
        for fold, layer in enumerate(
            zip(np.split(weights, FOLDS), np.split(biases, FOLDS), strict=True)
        )
    ]
    return Average(networks), (margins - usual)[np.arange(count), data.folds]


def schedule_for(rows: int) -> tuple[int, int]:
    """The number of epochs, and of steps in each."""
    in_an_epoch = -(-rows // min(max(rows // 400, 32), 128))
    return max(EPOCHS, -(-FEWEST_STEPS // in_an_epoch)), in_an_epoch


def _whitening(states: "Tensor") -> tuple["Tensor", "Tensor"]:
    """The states' mean, and a matrix that evens out their variance. A few directions hold most."""
    import torch

    variances, axes = torch.linalg.eigh(torch.cov(states.T))
    return states.mean(0), (axes / (variances + 0.05 * variances.mean()).clamp(min=1e-12).sqrt()).T


def _early_layer(depth: int) -> list[int]:
    return [min(max(depth // 5, 1), depth - 1)]


POOLING = Part("pooling", [token_states], _learn_pooling, layers=_early_layer, rows=ROWS)
