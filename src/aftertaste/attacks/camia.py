"""CAMIA: many signals from the course of a file's log-probabilities, combined as p-values."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np

from aftertaste._util.errors import AftertasteError
from aftertaste.attacks.context import Context
from aftertaste.attacks.known import known_files
from aftertaste.attacks.record import Between, attack, passes
from aftertaste.tracing import Trace

FEWEST_KNOWN = 10
"""Fewer files than this give no useful p-value, and no reliable direction."""
_CUTS = (None, 200, 300)
_CUTS_WITH_REPEATS = (600, 800, 1000)
_OPENING = 200
_COMBINATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "edgington": lambda p: -p,
    "fisher": lambda p: -np.log(p),
    "pearson": lambda p: np.log(1 - p),
    "george": lambda p: np.log((1 - p) / p),
}


@attack(
    cost=lambda repeats: passes(2 + repeats),
    needs=["recall_prefix"],
    cites="Chang et al., arXiv 2409.13745",
)
def camia(
    traces: Sequence[Trace],
    context: Context,
    *,
    combine: Literal["edgington", "fisher", "pearson", "george"] = "edgington",
    repeats: Annotated[int, Between(0)] = 2,
    shots: Annotated[int, Between(FEWEST_KNOWN - 1)] = 100,
) -> np.ndarray:
    """How far a file lies from known non-members, over signals of how easily it is predicted.

    Among them is how little it gains from being read again, `repeats` times.
    """
    calibration = context.once(
        ("camia", repeats, shots), lambda: _calibrate(context, repeats, shots)
    )
    p_values = calibration.p_values(_signal_table(traces, context, repeats))
    return _COMBINATIONS[combine](p_values).mean(axis=1)


@dataclass(frozen=True)
class Calibration:
    """The signals of known non-members, a row each, and which of them are lower in members."""

    non_members: np.ndarray
    lower_in_members: np.ndarray | bool = False

    @classmethod
    def of(cls, non_members: np.ndarray, members: np.ndarray) -> "Calibration":
        if len(members) < FEWEST_KNOWN:
            return cls(non_members)
        return cls(non_members, cls(non_members).p_values(members).mean(axis=0) > 0.5)

    def p_values(self, table: np.ndarray) -> np.ndarray:
        """The share of non-members that look more like a member. Ties and the file count half."""
        balance = np.sign(self.non_members - table[:, None]).sum(axis=1)
        p_values = 0.5 + balance / (2 * len(self.non_members) + 2)
        return np.where(self.lower_in_members, 1 - p_values, p_values)


def _calibrate(context: Context, repeats: int, shots: int) -> Calibration:
    def table(members: bool, least: int) -> np.ndarray:
        files = known_files(context, shots, members=members, least=least)
        traces = [trace for trace in context.traces(files) if trace]
        rows = _signal_table(traces, context, repeats)
        return np.array([row for row in rows if np.isfinite(row).all()])

    if context.window // (repeats + 1) < context.leading_tokens + 2:
        raise AftertasteError(f"The window has no room for {repeats} repeats. Lower camia:repeats.")
    non_members = table(members=False, least=FEWEST_KNOWN)
    if len(non_members) < FEWEST_KNOWN:
        raise AftertasteError(
            f"The model could score only {len(non_members)} non-members of --recall-prefix, and "
            f"camia needs {FEWEST_KNOWN}. Give more, or longer ones."
        )
    return Calibration.of(non_members, table(members=True, least=0))


def _signal_table(traces: Sequence[Trace], context: Context, repeats: int) -> np.ndarray:
    """A row of signals for each trace. What is repeated is cut so that all fits into a window."""
    special = context.leading_tokens
    parts = [trace.sequence[: context.window // (repeats + 1)] for trace in traces]
    again = context.log_probs(
        (np.concatenate([part, np.tile(part[special:], repeats)]) for part in parts),
        last=[repeats * (len(part) - special) for part in parts],
    )
    return np.array(
        [
            signals(trace.ids, trace.log_prob, later.reshape(repeats, -1), len(part) - 1)
            for trace, part, later in zip(traces, parts, again, strict=True)
        ]
    )


def signals(ids: np.ndarray, log_prob: np.ndarray, again: np.ndarray, repeated: int) -> np.ndarray:
    """Every signal, signed so that members should be higher; all NaN if the model failed.

    `again` has a row of ℓ for each later reading, ending in the first `repeated` of `ids`.
    """
    log_prob, failed = log_prob.astype(float), np.isnan(again).any()
    again = np.nan_to_num(again.astype(float))
    first = _of_a_reading(ids[:repeated], log_prob[:repeated])
    throughout = np.concatenate([log_prob[:repeated], *again])
    row = np.concatenate(
        [
            _of_a_reading(ids, log_prob),
            *(first - _of_a_reading(ids[:repeated], later[-repeated:]) for later in again),
            [-_diversity(ids[:cut]) for cut in _CUTS],
            [_above_running_mean(log_prob[:cut]) for cut in _CUTS],
            [-_slope(throughout[:cut]) for cut in _CUTS_WITH_REPEATS],
            [-approximate_entropy(throughout[:cut]) for cut in _CUTS_WITH_REPEATS],
        ]
    )
    return np.full_like(row, np.nan) if failed else row


def _of_a_reading(ids: np.ndarray, log_prob: np.ndarray) -> np.ndarray:
    opening = log_prob[:_OPENING]
    row = [(opening >= threshold).mean() for threshold in (-1, -2, -3)]
    row += [-lempel_ziv(opening, bins) for bins in (3, 4, 5)]
    for cut in _CUTS:
        mean, diversity = log_prob[:cut].mean(), _diversity(ids[:cut])
        perplexity, above_mean = np.exp(-mean), (log_prob[:cut] > mean).mean()
        row += [mean, -perplexity, mean / diversity, -perplexity / diversity, above_mean]
    return np.array(row)


def _diversity(ids: np.ndarray) -> float:
    return len(np.unique(ids)) / len(ids)


def _above_running_mean(values: np.ndarray) -> float:
    so_far = values.cumsum()[:-1] / np.arange(1, len(values))
    return np.count_nonzero(values[1:] > so_far) / max(len(so_far), 1)


def _slope(values: np.ndarray) -> float:
    return float(np.polyfit(np.arange(len(values)), values, 1)[0])


def lempel_ziv(values: np.ndarray, bins: int) -> float:
    """Phrases for each value, when they are binned evenly and cut into phrases that are new."""
    edges = np.linspace(values.min(), values.max(), bins + 1)[1:-1]
    phrases: set[tuple[int, ...]] = set()
    phrase: tuple[int, ...] = ()
    for symbol in np.searchsorted(edges, values).tolist():
        phrase += (symbol,)
        if phrase not in phrases:
            phrases.add(phrase)
            phrase = ()
    return len(phrases) / len(values)


def approximate_entropy(values: np.ndarray, length: int = 8, tolerance: float = 0.8) -> float:
    """How seldom runs that match for `length` values, within `tolerance` deviations, match on."""
    if len(values) <= length + 1:
        return 0.0
    close = np.abs(values - values[:, None]) <= tolerance * values.std()
    shorter = matching = close
    for step in range(1, length + 1):
        shorter, matching = matching, matching[:-1, :-1] & close[step:, step:]
    before, after = (np.log(each.mean(axis=1)).mean() for each in (shorter, matching))
    return float(abs(before - after))
