"""A network with one hidden layer, as SERSEM's probes are. Scoring needs only NumPy."""

import sys
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from aftertaste.detectors.parts import Average
from aftertaste.detectors.storable import storable
from aftertaste.detectors.training import FOLDS, TrainingData
from aftertaste.stats.linear import Linear, in_blocks, moments

if TYPE_CHECKING:
    from torch import Tensor

ENOUGH_FOR_A_NETWORK = range(4000, sys.maxsize)
HIDDEN_UNITS = 128
DROPOUT = 0.5
LEARNING_RATE = 1e-3
WEIGHT_DECAY = 1e-4
MOST_EPOCHS = 100
PATIENCE = 5


@storable("network")
@dataclass(frozen=True)
class Network:
    """Standardised inputs, a layer of rectified units, and a linear output."""

    centre: np.ndarray
    scale: np.ndarray
    weights: np.ndarray
    biases: np.ndarray
    output: Linear

    def margins(self, rows: np.ndarray) -> np.ndarray:
        def forward(block: np.ndarray) -> np.ndarray:
            hidden = (block - self.centre) / self.scale @ self.weights.T + self.biases
            return self.output.margins(hidden.clip(min=0))

        return in_blocks(forward, rows)


def fit_network(
    rows: np.ndarray, data: TrainingData, fitting: np.ndarray, stopping: np.ndarray, seed: int
) -> Network:
    """Train on the rows numbered in `fitting`, and keep the epoch that suits `stopping` best."""
    import torch
    from torch.nn import functional

    centre, scale = (part.astype(np.float32) for part in moments(rows[fitting]))
    random = np.random.default_rng(seed)
    size = int(np.clip(len(fitting) // 100, 32, 512))
    first = new_layer(len(centre), HIDDEN_UNITS, random, data.device)
    last = new_layer(HIDDEN_UNITS, 1, random, data.device)
    optimizer = torch.optim.Adam(first + last, LEARNING_RATE, weight_decay=WEIGHT_DECAY, fused=True)

    def tensor(array: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(array).to(data.device, torch.float32)

    def loss(part: np.ndarray, dropout: float) -> torch.Tensor:
        hidden = functional.linear(tensor((rows[part] - centre) / scale), *first).relu()
        if dropout:
            hidden = (
                hidden * tensor(random.random(hidden.shape, np.float32) >= dropout) / (1 - dropout)
            )
        margins = functional.linear(hidden, *last)[:, 0]
        return functional.binary_cross_entropy_with_logits(margins, tensor(data.labels[part]))

    lowest, waited, best = np.inf, 0, []
    for _ in range(MOST_EPOCHS):
        with torch.enable_grad():
            for part in np.array_split(random.permutation(fitting), -(-len(fitting) // size)):
                optimizer.zero_grad()
                loss(part, DROPOUT).backward()
                optimizer.step()
        with torch.no_grad():
            parts = np.array_split(stopping, len(stopping) // 4096 + 1)
            checked = sum(loss(part, 0).item() * len(part) for part in parts)
        if checked < lowest:
            lowest, waited = checked, 0
            best = [weight.detach().cpu().numpy().copy() for weight in first + last]
        elif (waited := waited + 1) >= PATIENCE:
            break
    return Network(centre, scale, best[0], best[1], Linear(best[2][0], float(best[3][0])))


def fit_networks(table: np.ndarray, data: TrainingData) -> tuple[Average, np.ndarray]:
    """One for each fold, stopped on the next fold. New rows get their average."""
    networks, margins = [], np.zeros(len(table))
    for fold in range(FOLDS):
        held, stopping = data.folds == fold, data.folds == (fold + 1) % FOLDS
        rows = np.flatnonzero(~held & ~stopping), np.flatnonzero(stopping)
        networks.append(fit_network(table, data, *rows, data.seed + fold))
        margins[held] = networks[-1].margins(table[held])
    return Average(networks), margins


def new_layer(
    inputs: int, outputs: int, random: np.random.Generator, device: str
) -> list["Tensor"]:
    """Weights and biases as PyTorch would draw them, but not from the process's generator."""
    import torch

    drawn = (random.uniform(-1, 1, shape) / inputs**0.5 for shape in ((outputs, inputs), outputs))
    return [torch.tensor(d, dtype=torch.float32, device=device, requires_grad=True) for d in drawn]
