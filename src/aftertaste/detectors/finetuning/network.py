"""A sequence classifier made of a model's first layers, LoRA adapters on them, and a small head."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from aftertaste._util.errors import AftertasteError, is_out_of_memory
from aftertaste.detectors.network import init_linear_layer
from aftertaste.tracing.models.structure import find_layers, linear_modules
from aftertaste.tracing.runtime.hooks import StopPass
from aftertaste.tracing.runtime.kernels import fast_kernels
from aftertaste.tracing.runtime.lora import Adapters
from aftertaste.tracing.windows import batches

RANK, UNITS = 8, 64
_BATCH_TOKENS = 2048
"""With eight layers of a 3B model in float16, the activations of a batch take about 4 GB."""

Sequences = Sequence[Sequence[int]]
T = TypeVar("T")


class LoraClassifier:
    """Maps token ids to a logit. The model's own weights stay frozen, and in their own dtype.

    The head gives each token `UNITS` values, and pools them by mean and by maximum.
    """

    def __init__(self, model: Any, num_layers: int, is_causal: bool, seed: int = 0) -> None:
        self._model, self._is_causal = model.requires_grad_(False), is_causal
        self.device: torch.device = model.device
        layers = find_layers(model)[:num_layers]
        self._last_layer, modules = layers[-1], linear_modules(layers)
        self._adapters = Adapters.initialise(modules, RANK, self.device, seed)
        self.adapter_weights = {
            f"{name}.{side}": factor
            for name, module in modules.items()
            for side, factor in zip(("down", "up"), self._adapters.factors[module], strict=True)
        }
        with torch.no_grad():
            width = self.states([[0]])[0].shape[2]
        random, device = np.random.default_rng(seed), str(self.device)
        self._hidden = init_linear_layer(width, UNITS, random, device)
        self._output = init_linear_layer(2 * UNITS, 1, random, device)
        names = "hidden.weight", "hidden.bias", "output.weight", "output.bias"
        self.head_weights = dict(zip(names, self._hidden + self._output, strict=True))
        self.whitening: tuple[Tensor, Tensor] | None = None
        """A mean and a matrix that the head's input passes through in training."""
        self._batch_tokens = _BATCH_TOKENS

    def states(self, sequences: Sequences) -> tuple[Tensor, Tensor]:
        """Return the last adapted layer's hidden states at unit RMS, and the mask of the tokens."""
        rows = [torch.tensor(ids) for ids in sequences]
        ids = pad_sequence(rows, batch_first=True).to(self.device)
        mask = pad_sequence(list(map(torch.ones_like, rows)), batch_first=True).to(self.device)
        # A causal model can't see the padding on the right, and runs faster without a mask.
        options = {"use_cache": False} if self._is_causal else {"attention_mask": mask}
        captured = []

        def capture(_: Any, __: Any, output: Any) -> None:
            captured.append(output[0] if isinstance(output, tuple) else output)
            raise StopPass

        hook = self._last_layer.register_forward_hook(capture)
        with hook, self._adapters.enable(), self._fast_arithmetic(), suppress(StopPass):
            self._model(input_ids=ids, **options)
        states = captured[0].float()
        return functional.rms_norm(states, states.shape[2:], eps=1e-12), mask[:, :, None]

    def logits(self, sequences: Sequences) -> Tensor:
        states, mask = self.states(sequences)
        values = functional.linear(states, *self._hidden_with_whitening()).relu() * mask
        pooled = torch.cat([values.sum(1) / mask.sum(1), values.amax(1)], 1)
        return functional.linear(pooled, *self._output)[:, 0]

    @torch.no_grad()
    def scores(self, sequences: Sequences) -> np.ndarray:
        """Return each sequence's logit, in order."""

        def score(groups: list[list[int]]) -> np.ndarray:
            scores = np.zeros(len(sequences))
            for rows in groups:
                scores[rows] = self.logits([sequences[row] for row in rows]).cpu().numpy()
            return scores

        return self.in_batches(score, sequences)

    def in_batches(self, run: Callable[[list[list[int]]], T], sequences: Sequences) -> T:
        """Call `run` with batches of indices. If memory runs out, call it with smaller ones."""
        while True:
            groups = list(batches(list(map(len, sequences)), self._batch_tokens))
            try:
                return run(groups)
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
                if len(groups) == len(sequences):
                    raise AftertasteError(
                        "Fine-tuning ran out of memory on a single file. Lower --max-tokens."
                    ) from error
            self._batch_tokens //= 2

    def arrays(self) -> dict[str, np.ndarray]:
        """Return what was trained, with the whitening folded into the head."""
        hidden = zip(("hidden.weight", "hidden.bias"), self._hidden_with_whitening(), strict=True)
        weights = self.adapter_weights | self.head_weights | dict(hidden)
        return {name: weight.detach().cpu().numpy().copy() for name, weight in weights.items()}

    @torch.no_grad()
    def load(self, arrays: Mapping[str, np.ndarray]) -> None:
        weights = self.adapter_weights | self.head_weights
        if weights.keys() != arrays.keys():
            raise AftertasteError(
                "The fine-tuned adapters don't fit this model's modules. Use the version of "
                "transformers that the detector was fitted with, or fit it again."
            )
        for name, weight in weights.items():
            weight.copy_(torch.tensor(arrays[name]))

    def _hidden_with_whitening(self) -> tuple[Tensor, Tensor]:
        weight, bias = self._hidden
        if self.whitening is None:
            return weight, bias
        centre, matrix = self.whitening
        return (whitened := weight @ matrix), bias - whitened @ centre

    @contextmanager
    def _fast_arithmetic(self) -> Iterator[None]:
        """Use the fast kernels, and float16 on a GPU for an encoder, which is loaded in float32."""
        use_half = self.device.type == "cuda" and not self._is_causal
        with fast_kernels(self.device), torch.autocast("cuda", torch.float16, enabled=use_half):
            yield
