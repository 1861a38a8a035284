"""The record of an attack, which the commands, the entry's planner and the benchmarks all read."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Generic, Literal, TypedDict, TypeVar, get_args, get_origin, overload

import numpy as np

from aftertaste._util.errors import AftertasteError
from aftertaste._util.plugins import plugin_failure
from aftertaste.attacks.context import Context
from aftertaste.tracing import Needs, Statistic, Trace

Resource = Literal["reference_model", "frequency_corpus", "recall_prefix"]
"""Something that the user supplies, by the name of its keyword and flag."""
Need = Statistic | Needs | Resource
T = TypeVar("T")


@dataclass(frozen=True)
class Cost:
    """The model's work for a file, counting the pass that all attacks share."""

    passes: float = 1
    prefix_tokens: int = 0
    """Tokens that are read for each file, whatever its length."""

    def extra_tokens(self, lengths: np.ndarray) -> np.ndarray:
        """For files of these lengths, the work beyond the shared pass."""
        return (self.passes - 1) * lengths + self.prefix_tokens


def passes(count: float, *, prefix_tokens: int = 0) -> Cost:
    """A cost of `count` forward passes. A backward pass counts as two."""
    return Cost(count, prefix_tokens)


class AttackRecord(TypedDict):
    """An attack as it ran."""

    name: str
    parameters: dict[str, Any]
    passes: float
    cites: str


@dataclass(frozen=True)
class _ByParameters(Generic[T]):
    """A value, or a function that makes it from those of an attack's parameters that it names."""

    given: T | Callable[..., T]

    def resolve(self, parameters: Mapping[str, Any]) -> T:
        if not inspect.isfunction(self.given):
            return self.given  # type: ignore[return-value]
        names = inspect.signature(self.given).parameters
        return self.given(**{name: parameters[name] for name in names})


@dataclass(frozen=True, eq=False)
class Attack:
    """A membership score, higher for members, with what it costs and needs. See `attack`."""

    function: Callable[..., Any]
    name: str
    cites: str = ""
    arguments: Mapping[str, Any] = field(default_factory=dict)
    """The parameters that were set."""
    file: str | None = None
    """The user's file that it was loaded from, if it was."""
    _cost: _ByParameters[Cost] = field(default=_ByParameters(Cost()), repr=False)
    _needs: _ByParameters[Iterable[Need]] = field(default=_ByParameters(()), repr=False)

    def __call__(self, *given: Any, **parameters: Any) -> Any:
        return self.function(*given, **{**self.arguments, **parameters})

    @property
    def column(self) -> str:
        """Its name with the parameters that were set, as `--attacks` takes it."""
        return "".join([self.name, *(f":{name}={v}" for name, v in self.arguments.items())])

    @property
    def parameters(self) -> dict[str, Any]:
        """Every parameter, with the value that it will have."""
        defaults = {p.name: p.default for p in self._signature if p.default is not p.empty}
        return defaults | dict(self.arguments)

    @property
    def cost(self) -> Cost:
        return self._cost.resolve(self.parameters)

    @property
    def needs(self) -> Needs:
        """What it asks of the shared pass."""
        listed = self._needs.resolve(self.parameters)
        return Needs.of([Needs(), *(need for need in listed if not isinstance(need, str))])

    @property
    def resources(self) -> tuple[Resource, ...]:
        named = tuple(n for n in self._needs.resolve(self.parameters) if isinstance(n, str))
        if unknown := set(named) - set(get_args(Resource)):
            raise AftertasteError(
                f"The attack {self.name} needs {min(unknown)!r}. "
                f"Name statistics, or {', '.join(get_args(Resource))}."
            )
        return named

    def describe(self) -> AttackRecord:
        """What a run record says of it."""
        parameters = {
            n: v if isinstance(v, str | int | float | None) else repr(v)
            for n, v in self.parameters.items()
        }
        return {
            "name": self.name,
            "parameters": parameters,
            "passes": self.cost.passes,
            "cites": self.cites,
        }

    def using(self, **parameters: Any) -> "Attack":
        """The same attack with other parameters."""
        if unknown := parameters.keys() - self.parameters.keys():
            known = ", ".join(self.parameters) or "none"
            raise AftertasteError(
                f"The attack {self.name} has no parameter {min(unknown)!r}. It has {known}."
            )
        changed = replace(self, arguments={**self.arguments, **parameters})
        changed._check_ranges()
        return changed

    def scores(self, traces: Sequence[Trace], context: Context | None = None) -> np.ndarray:
        """A score for each trace, NaN where it has none."""
        takes_many = self._takes_many
        if takes_many and context is None:
            raise AftertasteError(f"The attack {self.name} runs the model. Use `score`.")
        try:
            given = self(traces, context) if takes_many else [self(trace) for trace in traces]
        except Exception as error:
            if self.file is None or isinstance(error, AftertasteError):
                raise
            raise plugin_failure(self.file, error) from error
        try:
            return np.array(given, float).reshape(len(traces))
        except (TypeError, ValueError) as error:
            message = f"The attack {self.name} must give one number for each file."
            raise AftertasteError(message) from error

    @cached_property
    def _signature(self) -> list[inspect.Parameter]:
        return list(inspect.signature(self.function).parameters.values())

    @cached_property
    def _takes_many(self) -> bool:
        positional = (p for p in self._signature if p.kind <= p.POSITIONAL_OR_KEYWORD)
        return sum(p.default is p.empty for p in positional) > 1

    def _check_ranges(self) -> None:
        """A parameter may state its range, as `Annotated[float, Between(0, 1)]` or a `Literal`."""
        for parameter in (p for p in self._signature if p.name in self.arguments):
            value = self.arguments[parameter.name]
            choices = get_args(parameter.annotation)
            if get_origin(parameter.annotation) is Literal and value not in choices:
                listed = ", ".join(map(str, choices))
                raise AftertasteError(f"{self.column}: {parameter.name} must be one of {listed}.")
            for limits in getattr(parameter.annotation, "__metadata__", ()):
                if isinstance(limits, Between) and not limits.low < value <= limits.high:
                    raise AftertasteError(f"{self.column}: {parameter.name} must be {limits}.")


@dataclass(frozen=True)
class Between:
    """The range of a parameter: above `low`, up to and including `high`."""

    low: float
    high: float = float("inf")

    def __str__(self) -> str:
        return f"above {self.low}" + ("" if np.isinf(self.high) else f" and at most {self.high}")


@overload
def attack(function: Callable[..., Any], /) -> Attack: ...
@overload
def attack(
    *,
    name: str = ...,
    cost: Cost | Callable[..., Cost] = ...,
    needs: Iterable[Need] | Callable[..., Iterable[Need]] = ...,
    cites: str = ...,
) -> Callable[[Callable[..., Any]], Attack]: ...
def attack(
    function: Callable[..., Any] | None = None,
    /,
    *,
    name: str = "",
    cost: Cost | Callable[..., Cost] = Cost(),
    needs: Iterable[Need] | Callable[..., Iterable[Need]] = (),
    cites: str = "",
) -> Any:
    """Declare an attack: `f(trace)` gives a number, or `f(traces, context)` one for each trace.

    Arguments with defaults are its parameters. `cost` and `needs` may be functions of them.
    """

    def declare(function: Callable[..., Any]) -> Attack:
        own = name or getattr(function, "__name__", "custom").strip("<>")
        return Attack(function, own, cites, _cost=_ByParameters(cost), _needs=_ByParameters(needs))

    return declare if function is None else declare(function)
