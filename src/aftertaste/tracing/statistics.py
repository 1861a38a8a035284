"""What a model is asked for: named statistics of its predictions and states, and measurements.

The store keeps each under its name, so a built-in one never changes its meaning: a new formula
gets a new name. The name of a user's own holds a hash of its code.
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
"""The fields of a `Trace` that every pass through the head fills. They share their arithmetic."""

Reduction = Literal["mean", "max", "none"]


@dataclass(frozen=True)
class Predictions:
    """The model's predictions for some tokens, a row each. They may come from several files."""

    logits: "Tensor"
    """Tokens × vocabulary, in float32. Other statistics read it too, so leave it as it is."""
    targets: "Tensor"
    """The id of the token that is really there."""
    states: "Tensor"
    """The last hidden states, from which the head made `logits`."""

    @cached_property
    def log_probs(self) -> "Tensor":
        return self.logits.log_softmax(1)


@dataclass(frozen=True)
class LayerStates:
    """One block's hidden states for some tokens, a row each, in float32."""

    before: "Tensor"
    after: "Tensor"


@dataclass(frozen=True)
class _Computation:
    """A function that runs beside the model, and the arguments that it is given."""

    function: Callable[..., Any] = field(compare=False)
    name: str
    arguments: tuple[tuple[str, Any], ...] = ()

    def using(self, **arguments: Any) -> Self:
        """The same with other arguments: numbers, strings, or tuples of them."""
        return replace(self, arguments=tuple(sorted((dict(self.arguments) | arguments).items())))

    def __call__(self, *given: Any) -> Any:
        return self.function(*given, **dict(self.arguments))

    @cached_property
    def key(self) -> str:
        """Its name in the store."""
        return "".join([self.name, *(f":{name}={value!r}" for name, value in self.arguments)])

    @classmethod
    def of(cls, function: Callable[..., Any], **fields: Any) -> Self:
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
    """Numbers that take a run of their own for each sequence, such as gradients or attention."""


@dataclass(frozen=True)
class Statistic(_Computation):
    """Numbers that the one pass works out for each token, from the head or from blocks."""

    per_layer: bool = False
    reduction: Reduction = "none"
    """How a file's tokens are summed up."""
    dtype: str = "float32"
    layers: tuple[int, ...] | None = None
    """The blocks that a per-layer statistic is taken at. None is all of them."""
    first: int | None = None
    """Without a reduction, how many of a file's tokens are kept. None is all of them."""

    def at(self, layers: Iterable[int]) -> Self:
        return replace(self, layers=tuple(sorted(set(layers))))

    def stored_name(self, layer: int | None = None) -> str:
        if self.per_layer == (layer is None):
            remedy = "Name a layer" if self.per_layer else "It has no layers"
            raise AftertasteError(f"The statistic {self.function.__name__}: {remedy}.")
        kind = "token" if self.reduction == "none" else self.reduction
        return f"{kind}.{self.dtype}.{self.key}" + ("" if layer is None else f".{layer}")


def token_statistic(function: Callable[..., Any]) -> Statistic:
    """Declare a function from `Predictions` to a number, or a row of them, for each token."""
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
    """Declare a function from `LayerStates` to a number, or a row of them, for each token.

    A trace keeps their mean or their maximum over the file, or with "none" the values of its
    `first` tokens.
    """
    if reduction not in ("mean", "max", "none"):
        raise AftertasteError(f"Unknown reduction {reduction!r}. Use mean, max or none.")

    def declare(function: Callable[..., Any]) -> Statistic:
        return Statistic.of(function, per_layer=True, reduction=reduction, dtype=dtype, first=first)

    return declare if function is None else declare(function)


def measurement(function: Callable[..., Any]) -> Measurement:
    """Declare a function from an `Engine` and a tensor of token ids to a number or an array."""
    return Measurement.of(function)


@dataclass(frozen=True)
class Output:
    """One array that a pass gives for a file."""

    name: str
    """Its name in the store."""
    layer: int | None = None
    """The block that it is read at; None for the head."""
    statistic: Statistic | None = field(default=None, compare=False)
    """None for a standard statistic, and for pooled states."""


@dataclass(frozen=True)
class Needs:
    """What a pass has to give. If nothing needs the head, it stops after the last block read."""

    layers: tuple[int, ...] = ()
    """The blocks whose pooled states are wanted, counted from 0."""
    head: bool = True
    """Whether the standard statistics are wanted."""
    statistics: tuple[Statistic, ...] = ()

    @classmethod
    def of(cls, needs: "Iterable[Needs | Statistic]") -> "Needs":
        """One pass that serves them all."""
        every = [n if isinstance(n, Needs) else cls((), False, (n,)) for n in needs]
        return cls(
            tuple(sorted({layer for each in every for layer in each.layers})),
            any(each.head for each in every),
            tuple(dict.fromkeys(statistic for each in every for statistic in each.statistics)),
        )

    def outputs(self, depth: int) -> tuple[Output, ...]:
        """Each array by name, for a model of `depth` blocks."""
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
