"""CAMIA, which combines the p-values of many signals from a file's token log-probabilities."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np

from aftertaste._util.errors import AftertasteError
from aftertaste.attacks.base import Between, attack, passes
from aftertaste.attacks.context import Context
from aftertaste.attacks.resources import known_files
from aftertaste.tracing import Trace

MIN_KNOWN_FILES = 10
"""Fewer files than this give no useful p-value, and no reliable direction."""
_PREFIX_LENGTHS = (None, 200, 300)
_PREFIX_LENGTHS_WITH_REPEATS = (600, 800, 1000)
_OPENING_TOKENS = 200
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
    shots: Annotated[int, Between(MIN_KNOWN_FILES - 1)] = 100,
) -> np.ndarray:
    """Score how much easier a file is to predict than known non-members, over many signals.

    Some signals measure how little the model gains from seeing the file `repeats` more times in its
    context. `shots` is the number of known files of each class to calibrate on.
    """
    calibration = context.once(
        ("camia", repeats, shots), lambda: _calibrate(context, repeats, shots)
    )
    p_values = calibration.p_values(_signal_table(traces, context, repeats))
    return _COMBINATIONS[combine](p_values).mean(axis=1)


@dataclass(frozen=True)
class Calibration:
    """The signals of known non-members, a row each, and which signals are lower in members."""

    non_members: np.ndarray
    lower_in_members: np.ndarray | bool = False

    @classmethod
    def fit(cls, non_members: np.ndarray, members: np.ndarray) -> "Calibration":
        """Take each signal's direction from the known members, if there are enough of them."""
        if len(members) < MIN_KNOWN_FILES:
            return cls(non_members)
        return cls(non_members, cls(non_members).p_values(members).mean(axis=0) > 0.5)

    def p_values(self, table: np.ndarray) -> np.ndarray:
        """Return, for each file and signal, the share of non-members that look more like a member.

        Ties count half, and so does the file itself.
        """
        balance = np.sign(self.non_members - table[:, None]).sum(axis=1)
        p_values = 0.5 + balance / (2 * len(self.non_members) + 2)
        return np.where(self.lower_in_members, 1 - p_values, p_values)


def _calibrate(context: Context, repeats: int, shots: int) -> Calibration:
    """Compute the signals of the known files in `--recall-prefix`, and calibrate on them."""

    def table(members: bool, minimum: int) -> np.ndarray:
        files = known_files(context, shots, members=members, minimum=minimum)
        traces = [trace for trace in context.traces(files) if trace]
        rows = _signal_table(traces, context, repeats)
        return np.array([row for row in rows if np.isfinite(row).all()])

    if context.window // (repeats + 1) < context.leading_tokens + 2:
        raise AftertasteError(f"The window has no room for {repeats} repeats. Lower camia:repeats.")
    non_members = table(members=False, minimum=MIN_KNOWN_FILES)
    if len(non_members) < MIN_KNOWN_FILES:
        raise AftertasteError(
            f"The model could score only {len(non_members)} non-members of --recall-prefix, and "
            f"camia needs {MIN_KNOWN_FILES}. Give more, or longer ones."
        )
    return Calibration.fit(non_members, table(members=True, minimum=0))


def _signal_table(traces: Sequence[Trace], context: Context, repeats: int) -> np.ndarray:
    """Return a row of signals for each trace.

    The part that is repeated is truncated, so that all its copies fit into one window.
    """
    special = context.leading_tokens
    parts = [trace.sequence[: context.window // (repeats + 1)] for trace in traces]
    repeat_log_probs = context.log_probs(
        (np.concatenate([part, np.tile(part[special:], repeats)]) for part in parts),
        last=[repeats * (len(part) - special) for part in parts],
    )
    return np.array(
        [
            signals(trace.ids, trace.log_prob, later.reshape(repeats, -1), len(part) - 1)
            for trace, part, later in zip(traces, parts, repeat_log_probs, strict=True)
        ]
    )


def signals(
    ids: np.ndarray, log_prob: np.ndarray, repeat_log_probs: np.ndarray, repeat_length: int
) -> np.ndarray:
    """Return one file's signals, signed so that members should be higher.

    `repeat_log_probs` has a row for each repeat, which ends with the log-probabilities of the first
    `repeat_length` of `ids`. All signals are NaN if the model failed on the repeats.
    """
    log_prob, failed = log_prob.astype(float), np.isnan(repeat_log_probs).any()
    repeat_log_probs = np.nan_to_num(repeat_log_probs.astype(float))
    first = _sequence_signals(ids[:repeat_length], log_prob[:repeat_length])
    all_repeats = np.concatenate([log_prob[:repeat_length], *repeat_log_probs])
    row = np.concatenate(
        [
            _sequence_signals(ids, log_prob),
            *(
                first - _sequence_signals(ids[:repeat_length], later[-repeat_length:])
                for later in repeat_log_probs
            ),
            [-_diversity(ids[:cut]) for cut in _PREFIX_LENGTHS],
            [_above_running_mean(log_prob[:cut]) for cut in _PREFIX_LENGTHS],
            [-_slope(all_repeats[:cut]) for cut in _PREFIX_LENGTHS_WITH_REPEATS],
            [-approximate_entropy(all_repeats[:cut]) for cut in _PREFIX_LENGTHS_WITH_REPEATS],
        ]
    )
    return np.full_like(row, np.nan) if failed else row


def _sequence_signals(ids: np.ndarray, log_prob: np.ndarray) -> np.ndarray:
    """Return the signals that are computed both for the file and for each of its repeats."""
    opening = log_prob[:_OPENING_TOKENS]
    row = [(opening >= threshold).mean() for threshold in (-1, -2, -3)]
    row += [-lempel_ziv(opening, bins) for bins in (3, 4, 5)]
    for cut in _PREFIX_LENGTHS:
        mean, diversity = log_prob[:cut].mean(), _diversity(ids[:cut])
        perplexity, above_mean = np.exp(-mean), (log_prob[:cut] > mean).mean()
        row += [mean, -perplexity, mean / diversity, -perplexity / diversity, above_mean]
    return np.array(row)


def _diversity(ids: np.ndarray) -> float:
    """Return the share of distinct tokens."""
    return len(np.unique(ids)) / len(ids)


def _above_running_mean(values: np.ndarray) -> float:
    """Return the share of values that are above the mean of the values before them."""
    so_far = values.cumsum()[:-1] / np.arange(1, len(values))
    return np.count_nonzero(values[1:] > so_far) / max(len(so_far), 1)


def _slope(values: np.ndarray) -> float:
    return float(np.polyfit(np.arange(len(values)), values, 1)[0])


def lempel_ziv(values: np.ndarray, bins: int) -> float:
    """Return the Lempel-Ziv complexity of the evenly binned values, divided by their number."""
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
    """Return the approximate entropy: how rarely matching runs of `length` values keep matching.

    Two values match if they are within `tolerance` standard deviations of each other.
    """
    if len(values) <= length + 1:
        return 0.0
    close = np.abs(values - values[:, None]) <= tolerance * values.std()
    shorter = matching = close
    for step in range(1, length + 1):
        shorter, matching = matching, matching[:-1, :-1] & close[step:, step:]
    before, after = (np.log(each.mean(axis=1)).mean() for each in (shorter, matching))
    return float(abs(before - after))
