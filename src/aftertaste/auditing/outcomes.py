"""`--results`: pass@1 on a benchmark, with and without the tasks that the model may have seen."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
from scipy.special import ndtri

from aftertaste._util.errors import AftertasteError, notice
from aftertaste._util.outputs import PathLike
from aftertaste.corpus import ReadSettings, existing, table_name
from aftertaste.corpus.columns import key, listed
from aftertaste.corpus.formats import open_table
from aftertaste.corpus.streams import open_bytes
from aftertaste.corpus.table import as_id, as_label, as_text

Outcomes = Mapping[str, float]
"""Each task's share of passing samples."""

_IDS = ("taskid", "sampleid", "id", "name")
_PASSED = ("pass1", "passat1", "passed", "pass", "correct")
_Z = float(ndtri(0.975))


class Estimate(TypedDict):
    """A mean over tasks, with its 95% interval."""

    value: float
    low: float
    high: float
    tasks: int


class PassRates(TypedDict):
    """pass@1 on all the tasks that have an outcome, on the suspect ones, and without those."""

    all: Estimate
    suspect: Estimate | None
    without_suspect: Estimate | None
    gap: Estimate | None
    """pass@1 on the suspect tasks, less that on the others."""
    gap_beyond_difficulty: Estimate | None
    """The same gap, less that of the other models whose results were given."""
    drop: list[str]
    """The suspect tasks: those with a p-value at most the level, flagged or not."""


def read_outcomes(given: PathLike, tasks: Sequence[str]) -> Outcomes:
    """The outcomes of `tasks`, from lm-evaluation-harness's samples, EvalPlus, or a plain table."""
    path, samples = existing(given), defaultdict(list)
    for task, passed in _evalplus(path) or _rows(path):
        samples[task].append(passed)
    matched = {task: task for task in tasks if task in samples} or _by_number(tasks, list(samples))
    if not matched:
        raise AftertasteError(
            f"{path} has outcomes for {listed(list(samples), 3) or 'no task'}, but the suspects "
            f"are {listed(tasks, 3)}. Give this benchmark's results, or another --id-column."
        )
    if missing := len(tasks) - len(matched):
        notice(f"{path} has no outcome for {missing:,} of the tasks. pass@1 leaves them out.")
    return {task: float(np.mean(samples[name])) for task, name in matched.items()}


def pass_rates(own: Outcomes, others: Sequence[Outcomes], drop: list[str]) -> PassRates:
    passed, suspect = np.array(list(own.values())), np.isin(list(own), drop)
    shared = [task for task in own if others and all(task in other for other in others)]
    leads = np.array([own[task] - np.mean([other[task] for other in others]) for task in shared])
    return {
        "all": _wilson(passed),
        "suspect": _wilson(passed[suspect]) if suspect.any() else None,
        "without_suspect": None if suspect.all() else _wilson(passed[~suspect]),
        "gap": _gap(passed, suspect, (0, 1)),
        "gap_beyond_difficulty": _gap(leads, np.isin(shared, drop), (-1, 1)),
        "drop": drop,
    }


def _wilson(passed: np.ndarray) -> Estimate:
    """Shares of several samples vary less than single outcomes, so it is wide enough for both."""
    count, rate = len(passed), float(passed.mean())
    centre = (count * rate + _Z**2 / 2) / (count + _Z**2)
    reach = _Z * (count * rate * (1 - rate) + _Z**2 / 4) ** 0.5 / (count + _Z**2)
    low, high = max(centre - reach, 0.0), min(centre + reach, 1.0)
    return {"value": rate, "low": low, "high": high, "tasks": count}


def _gap(values: np.ndarray, suspect: np.ndarray, ends: tuple[int, int]) -> Estimate | None:
    """Agresti and Caffo's interval: each side gains a task at each end of the scale."""
    if suspect.all() or not suspect.any():
        return None
    first, second = (np.append(values[side], ends) for side in (suspect, ~suspect))
    centre = first.mean() - second.mean()
    reach = _Z * np.sqrt(first.var() / len(first) + second.var() / len(second))
    gap = float(values[suspect].mean() - values[~suspect].mean())
    low, high = min(float(centre - reach), gap), max(float(centre + reach), gap)
    return {"value": gap, "low": low, "high": high, "tasks": len(values)}


def _evalplus(path: Path) -> list[tuple[str, float]]:
    """A sample passes if it passes the base tests, and the added ones where those were run."""
    if table_name(path.name)[1] != "json":
        return []
    try:
        with open_bytes(path, path.name) as stream:
            tasks = json.load(stream)["eval"]
        return [
            (task, float(all(status in ("pass", "success", None) for status in statuses)))
            for task, samples in tasks.items()
            for statuses in _statuses(samples)
        ]
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return []


def _statuses(samples: Any) -> list[list[str | None]]:
    if isinstance(samples, list):
        return [[each["base_status"] or "fail", each.get("plus_status")] for each in samples]
    # Before version 0.3, a list of (status, details) for each kind of test.
    kinds = filter(None, (samples["base"], samples.get("plus")))
    return [[status for status, _ in runs] for runs in zip(*kinds, strict=True)]


def _rows(path: Path) -> Iterator[tuple[str, float]]:
    table = open_table(path, path.as_posix(), ReadSettings())
    places = {key(name): place for place, name in enumerate(table.columns)}
    task, passed = (
        next((places[k] for k in ks if k in places), None) for ks in (("doc", *_IDS), _PASSED)
    )
    if task is None or passed is None:
        raise AftertasteError(
            f"{path} holds no outcome for each task. Give --results the samples_*.jsonl of lm_eval "
            "--log_samples, EvalPlus's eval_results.json, or a table with task_id and passed."
        )
    for number, (name, cell) in table.rows([task, passed]):
        if isinstance(name, Mapping):
            fields = {key(field): value for field, value in name.items()}
            name = next((fields[k] for k in _IDS if k in fields), None)
        if (share := _share(cell)) is None:
            raise AftertasteError(
                f"{table.place(number)}, has the outcome {as_text(cell)[:40]!r}. "
                "Give true or false, or a share from 0 to 1."
            )
        yield as_id(name), share


def _share(cell: Any) -> float | None:
    text = as_text(cell).strip().lower()
    text = {"pass": "1", "passed": "1", "fail": "0", "failed": "0"}.get(text, text)
    try:
        share = float(text.replace(",", ".")) if re.match(r"[\d.]", text) else as_label(text)
    except ValueError:
        return None
    return float(share) if share is not None and 0 <= share <= 1 else None


def _by_number(tasks: Sequence[str], names: list[str]) -> dict[str, str]:
    """MBPP's task 2 is EvalPlus's Mbpp/2. Two different prefixes never match."""
    ours, theirs = ({each.rpartition("/")[2]: each for each in side} for side in (tasks, names))
    if len(ours) < len(tasks) or len(theirs) < len(names):
        return {}
    return {ours[n]: theirs[n] for n in ours if n in theirs and n in (ours[n], theirs[n])}
