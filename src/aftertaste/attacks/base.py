"""The `Attack` class, and the `@attack` decorator that makes one from a function."""

import copy
import inspect
import reprlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Generic, Literal, TypedDict, TypeVar, get_args, get_origin, overload

import numpy as np

from aftertaste._util.arguments import check_number, check_numbers
from aftertaste._util.errors import AftertasteError, first_line, notice
from aftertaste._util.plugins import is_built_in, plugin_failure
from aftertaste.attacks.context import Context
from aftertaste.render import format_count
from aftertaste.tracing import Needs, Statistic, Trace

Resource = Literal["reference_model", "frequency_corpus", "recall_prefix"]
"""An extra input that the user supplies, named like its keyword argument and its flag."""
Need = Statistic | Needs | Resource
T = TypeVar("T")

_SIGNATURE_REMEDY = (
    "Write it as f(trace) for one file or f(traces, context) for many, and give every other "
    "argument a default."
)


@dataclass(frozen=True)
class Cost:
    """How much model computation an attack takes for each file."""

    passes: float = 1
    """The number of forward passes, including the one that all attacks share."""
    prefix_tokens: int = 0
    """The number of prefix tokens that are processed for each file, whatever its length."""

    def extra_tokens(self, lengths: np.ndarray) -> np.ndarray:
        """Return the tokens processed after the shared forward pass, for files of `lengths`."""
        return (self.passes - 1) * lengths + self.prefix_tokens


@check_numbers
def passes(count: float, *, prefix_tokens: int = 0) -> Cost:
    """Return the cost of `count` forward passes for each file. A backward pass counts as two."""
    return Cost(count, prefix_tokens)


class AttackRecord(TypedDict):
    """The description of an attack in a run record."""

    name: str
    parameters: dict[str, Any]
    passes: float
    cites: str


@dataclass(frozen=True)
class _ByParameters(Generic[T]):
    """A constant, or a function that computes the value from some of an attack's parameters."""

    given: T | Callable[..., T]

    def resolve(self, parameters: Mapping[str, Any]) -> T:
        if not inspect.isfunction(self.given):
            return self.given  # type: ignore[return-value]
        names = inspect.signature(self.given).parameters
        return self.given(**{name: parameters[name] for name in names})


@dataclass(frozen=True, eq=False)
class Attack:
    """A function that scores files for membership, with its parameters, cost and requirements.

    A higher score means that the file is more likely to be a member. Create one with `@attack`.
    """

    function: Callable[..., Any]
    name: str
    cites: str = ""
    arguments: Mapping[str, Any] = field(default_factory=dict)
    """The parameter values that override the function's defaults."""
    file: str | None = None
    """The path of the Python file that the attack was loaded from, for `--attacks FILE.py`."""
    _cost: _ByParameters[Cost] = field(default=_ByParameters(Cost()), repr=False)
    _needs: _ByParameters[Iterable[Need]] = field(default=_ByParameters(()), repr=False)

    def __call__(self, *inputs: Any, **parameters: Any) -> Any:
        return self.function(*inputs, **{**self.arguments, **parameters})

    @property
    def column(self) -> str:
        """The name of the attack's score column, such as `min_k:fraction=0.1`.

        `--attacks` accepts the same text.
        """
        return "".join([self.name, *(f":{name}={v}" for name, v in self.arguments.items())])

    @property
    def parameters(self) -> dict[str, Any]:
        """The value of every parameter, including those that are left at their defaults."""
        declared = self._signature.parameters.values()
        defaults = {p.name: p.default for p in declared if p.default is not p.empty}
        return defaults | dict(self.arguments)

    @property
    def cost(self) -> Cost:
        return self._cost.resolve(self.parameters)

    @property
    def needs(self) -> Needs:
        """The statistics that the shared forward pass has to compute for this attack."""
        listed = self._needs.resolve(self.parameters)
        return Needs.of([Needs(), *(need for need in listed if not isinstance(need, str))])

    @property
    def resources(self) -> tuple[Resource, ...]:
        """The extra inputs that the attack uses, such as a reference model."""
        named = tuple(n for n in self._needs.resolve(self.parameters) if isinstance(n, str))
        if unknown := set(named) - set(get_args(Resource)):
            raise AftertasteError(
                f"The attack {self.name} needs {min(unknown)!r}, which is unknown. "
                f"`needs` takes statistics, and the names {', '.join(get_args(Resource))}."
            )
        return named

    def describe(self) -> AttackRecord:
        """Return the attack's entry in a run record."""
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
        """Return a copy of the attack with the given parameter values."""
        if unknown := parameters.keys() - self.parameters.keys():
            known = ", ".join(self.parameters) or "none"
            raise AftertasteError(
                f"The attack {self.name} has no parameter {min(unknown)!r}. It has {known}."
            )
        changed = replace(self, arguments={**self.arguments, **parameters})
        changed._check_ranges()
        return changed

    def scores(self, traces: Sequence[Trace], context: Context | None = None) -> np.ndarray:
        """Run the attack, and return a score for each trace, or NaN where it has none.

        A user's attack gets copies of the traces. It may therefore change them in place without
        affecting the other attacks, which read the same traces.
        """
        check_signature(self)
        if self._is_batched and context is None:
            raise AftertasteError(f"The attack {self.name} runs the model. Use `score`.")
        inputs = list(traces if is_built_in(self.function) else map(copy.deepcopy, traces))
        try:
            results = self(inputs, context) if self._is_batched else list(map(self, inputs))
        except AftertasteError:
            raise
        except Exception as error:
            if self._expected_other_inputs(error, inputs):
                called_as = "f(traces, context)" if self._is_batched else "f(trace)"
                raise AftertasteError(
                    f"The attack {self.name} was called as {called_as}, and raised "
                    f"{type(error).__name__}: {first_line(error)}. {_SIGNATURE_REMEDY}"
                ) from error
            if self.file is None:  # A caller in Python is better served by the traceback.
                raise
            raise plugin_failure(self.file, error) from error
        return self._as_scores(results, len(traces))

    @cached_property
    def _signature(self) -> inspect.Signature:
        return inspect.signature(self.function)

    @cached_property
    def _is_batched(self) -> bool:
        """Whether the function takes `(traces, context)` rather than one trace."""
        declared = self._signature.parameters.values()
        return sum(p.kind <= p.POSITIONAL_OR_KEYWORD and p.default is p.empty for p in declared) > 1

    def _expected_other_inputs(self, error: Exception, traces: list[Trace]) -> bool:
        """Return whether `error` shows that the function mistook what its arguments are.

        `f(trace, k)` is called with a list and a `Context`, and `f(traces)` with a single trace.
        """
        if isinstance(error, AttributeError):
            return error.obj is traces
        mistaken_type = "'Context'" if self._is_batched else "'Trace'"
        return isinstance(error, TypeError) and mistaken_type in str(error)

    def _as_scores(self, results: Any, count: int) -> np.ndarray:
        """Convert what the function returned for `count` files to floats. None becomes NaN."""
        if (scores := _to_floats(results, count)) is not None:
            return scores
        if self._is_batched:
            returned = f"{_describe_value(results)} for {format_count(count, 'file')}"
            remedy = "Return a list of floats, in the order of the traces."
        else:
            wrong = (result for result in results if _to_floats(result, 1) is None)
            returned = _describe_value(next(wrong, results))
            remedy = "Return a float, such as the mean of an array."
        raise AftertasteError(
            f"The attack {self.name} must return one number for each file, but it returned "
            f"{returned}. {remedy}"
        )

    def _check_ranges(self) -> None:
        """Check each argument against its `Literal` or `Annotated[float, Between(0, 1)]` type."""
        for name, value in self.arguments.items():
            annotation = getattr(self._signature.parameters.get(name), "annotation", None)
            if get_origin(annotation) is Literal and value not in get_args(annotation):
                choices = ", ".join(map(str, get_args(annotation)))
                raise AftertasteError(f"{self.column}: {name} must be one of {choices}.")
            for limits in getattr(annotation, "__metadata__", ()):
                if isinstance(limits, Between):
                    check_number(name, value)
                    if not limits.low < value <= limits.high:
                        raise AftertasteError(f"{self.column}: {name} must be {limits}.")


@dataclass(frozen=True)
class Between:
    """The valid range of an attack's parameter: above `low`, up to and including `high`."""

    low: float
    high: float = float("inf")

    def __post_init__(self) -> None:
        check_number("low", self.low)
        check_number("high", self.high)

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
    """Turn a function into an `Attack`.

    Write `f(trace)`, which returns a number, or `f(traces, context)`, which returns a number for
    each trace and can run the model again. Arguments with defaults are the attack's parameters.

    `name` is the function's name by default. `cost` comes from `passes`. `needs` lists extra
    statistics for the forward pass to compute, and extra inputs such as "reference_model". `cost`
    and `needs` may be functions of the parameters. `cites` is the source, for the run record.
    """

    def declare(function: Callable[..., Any]) -> Attack:
        attack_name = name or getattr(function, "__name__", "custom").strip("<>")
        return Attack(
            function, attack_name, cites, _cost=_ByParameters(cost), _needs=_ByParameters(needs)
        )

    return declare if function is None else declare(function)


def check_signature(attack: Attack) -> None:
    """Raise an `AftertasteError` unless the attack can be called in one of the two usual ways."""
    inputs = ("traces", "context") if attack._is_batched else ("trace",)
    try:
        # A decorator may supply arguments that the function inside it requires.
        inspect.signature(attack.function, follow_wrapped=False).bind(*inputs, **attack.arguments)
    except TypeError as error:
        raise AftertasteError(
            f"The attack {attack.name} can't be called as f({', '.join(inputs)}): {error}. "
            f"{_SIGNATURE_REMEDY}"
        ) from error


def notice_no_scores(attack: Attack, column: str, num_files: int) -> None:
    """Tell the user that an attack gave no finite score for any of the files that it was run on."""
    remedy = (
        "The model may have failed on its extra forward passes. Try a lower --window."
        if is_built_in(attack.function) and attack.cost.passes > 1
        else "Look for a missing `return`, a division by zero or the mean of an empty array."
    )
    notice(
        f"The attack {column} returned NaN, infinity or None for every file "
        f"({num_files:,} in all), so its column is empty. {remedy}"
    )


def _to_floats(values: Any, count: int) -> np.ndarray | None:
    """Return `values` as an array of `count` floats, or None if they can't be converted."""
    try:
        return np.array(values, float).reshape(count)
    except (TypeError, ValueError, RuntimeError):  # The last is from a tensor with a gradient.
        return None


def _describe_value(value: Any) -> str:
    """Describe a value on one short line, for an error message."""
    if getattr(value, "ndim", 0):
        return f"an array of shape {tuple(value.shape)}"
    text = " ".join(reprlib.repr(value).split())
    return f"the text {text}" if isinstance(value, str) else text
