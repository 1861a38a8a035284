"""A network with one hidden layer, as SERSEM's probes are. Scoring needs only NumPy."""

from dataclasses import dataclass

import numpy as np

from aftertaste.detectors.storable import storable
from aftertaste.stats.linear import Linear, in_blocks, moments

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
    rows: np.ndarray, labels: np.ndarray, fitting: np.ndarray, stopping: np.ndarray, seed: int
) -> Network:
    """Train on the rows numbered in `fitting`, and keep the epoch that suits `stopping` best."""
    import torch
    from torch.nn import functional

    centre, scale = (part.astype(np.float32) for part in moments(rows[fitting]))
    random = np.random.default_rng(seed)
    size = int(np.clip(len(fitting) // 100, 32, 512))

    def loss(network: torch.nn.Module, part: np.ndarray) -> torch.Tensor:
        margins = network(torch.from_numpy((rows[part] - centre) / scale))[:, 0]
        wanted = torch.from_numpy(labels[part]).float()
        return functional.binary_cross_entropy_with_logits(margins, wanted) * len(part)

    with torch.random.fork_rng([]), torch.enable_grad():
        torch.default_generator.manual_seed(seed)
        first, last = torch.nn.Linear(len(centre), HIDDEN_UNITS), torch.nn.Linear(HIDDEN_UNITS, 1)
        network = torch.nn.Sequential(first, torch.nn.ReLU(), torch.nn.Dropout(DROPOUT), last)
        optimizer = torch.optim.Adam(
            network.parameters(), LEARNING_RATE, weight_decay=WEIGHT_DECAY, fused=True
        )
        lowest, waited, best = np.inf, 0, []
        for _ in range(MOST_EPOCHS):
            network.train()
            for part in np.array_split(random.permutation(fitting), -(-len(fitting) // size)):
                optimizer.zero_grad()
                (loss(network, part) / len(part)).backward()
                optimizer.step()
            with torch.no_grad():
                parts = np.array_split(stopping, len(stopping) // 4096 + 1)
                checked = sum(loss(network.eval(), part).item() for part in parts)
            if checked < lowest:
                lowest, waited = checked, 0
                best = [parameter.detach().numpy().copy() for parameter in network.parameters()]
            elif (waited := waited + 1) >= PATIENCE:
                break
    return Network(centre, scale, best[0], best[1], Linear(best[2][0], float(best[3][0])))
