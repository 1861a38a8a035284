"""Declarations of what to compute with a model: statistics, measurements and their `Needs`.

The store caches each result under its name, so a built-in one never changes its meaning, and a new
formula gets a new name. The name of a user's function includes a hash of its code.
"""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, overload

from typing_extensions import Self

from aftertaste._util.errors import AftertasteError
from aftertaste._util.plugins import code_digest, is_built_in

if TYPE_CHECKING:
    from torch import Tensor

HEAD_STATISTICS = ("log_prob", "mean", "deviation", "top_log_prob", "logit_z", "top_ids")
BASELINE_STATISTICS = ("prior_log_prob", "distance")
STANDARD_STATISTICS = HEAD_STATISTICS + BASELINE_STATISTICS
"""The fields of a `Trace` that every forward pass through the LM head computes together."""

Reduction = Literal["mean", "max", "none"]


@dataclass(frozen=True)
class Predictions:
    """The model's predictions, with a row for each token. The tokens may be from several files."""

    logits: "Tensor"
    """Tokens × vocabulary, in float32. Other statistics use it too, so don't modify it."""
    targets: "Tensor"
    """The id of the actual token."""
    states: "Tensor"
    """The final hidden states, from which the LM head computed `logits`."""

    @cached_property
    def log_probs(self) -> "Tensor":
        return self.logits.log_softmax(1)


@dataclass(frozen=True)
class LayerStates:
    """The hidden states before and after one layer, in float32, with a row for each token."""

    before: "Tensor"
    after: "Tensor"


@dataclass(frozen=True)
class _Computation:
    """A function that runs on the model's worker, with its keyword arguments."""

    function: Callable[..., Any] = field(compare=False)
    name: str
    arguments: tuple[tuple[str, Any], ...] = ()

    def using(self, **arguments: Any) -> Self:
        """Return a copy with other arguments, which may be numbers, strings or tuples of them."""
        return replace(self, arguments=tuple(sorted((dict(self.arguments) | arguments).items())))

    def __call__(self, *inputs: Any) -> Any:
        return self.function(*inputs, **dict(self.arguments))

    @cached_property
    def key(self) -> str:
        """The name with the arguments, which identifies the results in the store."""
        return "".join([self.name, *(f":{name}={value!r}" for name, value in self.arguments)])

    @classmethod
    def of(cls, function: Callable[..., Any], **fields: Any) -> Self:
        """Wrap `function`, taking its default values as the arguments."""
        name = function.__name__
        if not is_built_in(function):
            name += "@" + code_digest(function)
            if first := fields.get("first"):
                name += f"[:{first}]"
        parameters = inspect.signature(function).parameters.values()
        defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
        return cls(function, name, **fields).using(**defaults)


@dataclass(frozen=True)
class Measurement(_Computation):
    """A result that needs its own model run for each sequence, such as gradients or attention."""


@dataclass(frozen=True)
class Statistic(_Computation):
    """A per-token value that the shared forward pass computes, at the LM head or at layers."""

    per_layer: bool = False
    reduction: Reduction = "none"
    """How the values of a file's tokens are aggregated."""
    dtype: str = "float32"
    layers: tuple[int, ...] | None = None
    """The layers at which a per-layer statistic is computed. None means all of them."""
    first: int | None = None
    """Without a reduction, the number of leading tokens that are kept. None means all of them."""

    def at(self, layers: Iterable[int]) -> Self:
        """Return a copy that is computed only at `layers`."""
        return replace(self, layers=tuple(sorted(set(layers))))

    def stored_name(self, layer: int | None = None) -> str:
        """Return the name of the statistic's array in the store and in `Trace.extra`."""
        if self.per_layer == (layer is None):
            problem = (
                "is computed at each layer. Name a layer"
                if self.per_layer
                else "has no layers. Leave out the layer"
            )
            raise AftertasteError(f"The statistic {self.function.__name__} {problem}.")
        kind = "token" if self.reduction == "none" else self.reduction
        return f"{kind}.{self.dtype}.{self.key}" + ("" if layer is None else f".{layer}")


def token_statistic(function: Callable[..., Any]) -> Statistic:
    """Declare a statistic: a function from `Predictions` to a number or a vector for each token."""
    return Statistic.of(function)


@overload
def layer_statistic(function: Callable[..., Any], /) -> Statistic: ...
@overload
def layer_statistic(
    *, reduction: Reduction = ..., dtype: str = ..., first: int | None = ...
) -> Callable[[Callable[..., Any]], Statistic]: ...
def layer_statistic(
    function: Callable[..., Any] | None = None,
    /,
    *,
    reduction: Reduction = "mean",
    dtype: str = "float32",
    first: int | None = None,
) -> Any:
    """Declare a statistic: a function from `LayerStates` to a number or a vector for each token.

    A trace keeps the mean or the maximum over the file. With the reduction "none", it keeps the
    values of the `first` tokens.
    """
    if reduction not in ("mean", "max", "none"):
        raise AftertasteError(f"Unknown reduction {reduction!r}. Use mean, max or none.")

    def declare(function: Callable[..., Any]) -> Statistic:
        return Statistic.of(function, per_layer=True, reduction=reduction, dtype=dtype, first=first)

    return declare if function is None else declare(function)


def measurement(function: Callable[..., Any]) -> Measurement:
    """Declare a measurement: a function from an `Engine` and token ids to a number or an array."""
    return Measurement.of(function)


@dataclass(frozen=True)
class Output:
    """One array that a forward pass produces for a file."""

    name: str
    """Its name in the store."""
    layer: int | None = None
    """The layer at which it is computed, or None for the LM head."""
    statistic: Statistic | None = field(default=None, compare=False)
    """The statistic that computes it. None for a standard statistic and for pooled hidden states.
    """


@dataclass(frozen=True)
class Needs:
    """What a forward pass has to compute.

    If nothing needs the LM head, the pass exits early, after the last layer that is needed.
    """

    layers: tuple[int, ...] = ()
    """The layers whose pooled hidden states are needed, counted from 0."""
    head: bool = True
    """Whether the standard statistics, which come from the LM head, are needed."""
    statistics: tuple[Statistic, ...] = ()

    @classmethod
    def of(cls, needs: "Iterable[Needs | Statistic]") -> "Needs":
        """Return the union of `needs`, so that one forward pass serves them all."""
        every = [n if isinstance(n, Needs) else cls((), False, (n,)) for n in needs]
        return cls(
            tuple(sorted({layer for each in every for layer in each.layers})),
            any(each.head for each in every),
            tuple(dict.fromkeys(statistic for each in every for statistic in each.statistics)),
        )

    def outputs(self, depth: int) -> tuple[Output, ...]:
        """Return the arrays to compute, for a model with `depth` layers."""
        outputs = [Output(name) for name in STANDARD_STATISTICS if self.head]
        outputs += [Output(f"pooled.{layer}", layer) for layer in self.layers]
        for each in self.statistics:
            layers = range(depth) if each.layers is None else each.layers
            for layer in layers if each.per_layer else [None]:
                outputs.append(Output(each.stored_name(layer), layer, each))
        if any(o.layer is not None and not 0 <= o.layer < depth for o in outputs):
            raise AftertasteError(f"This model's layers run from 0 to {depth - 1}.")
        return tuple(dict.fromkeys(outputs))


NOTHING = Needs(head=False)
