"""Parsing the arguments of `evaluate` that select false-positive rates and score columns."""

import math
import re
from collections.abc import Collection, Iterable, Sequence
from fnmatch import fnmatchcase

import numpy as np

from aftertaste._util.errors import AftertasteError
from aftertaste.stats.metrics import REFERENCES


def parse_rates(fpr: float | str | Iterable[float | str]) -> dict[str, float]:
    """Parse false-positive rates, such as 0.01 or "0.1%,0.05", keyed by their decimal form."""
    several = fpr if isinstance(fpr, Iterable) and not isinstance(fpr, str) else [fpr]
    rates = {}
    for given in ",".join(map(str, several)).split(","):
        text = given.strip()
        try:
            rate = float(f"{text[:-1].strip()}e-2" if text.endswith("%") else text)
        except ValueError:
            rate = math.nan
        if not 1e-9 <= rate < 1:
            raise AftertasteError(
                f"--fpr is {text!r}. Give a rate above 0 and below 1, such as 0.05 or 5%."
            )
        rates[np.format_float_positional(rate)] = rate
    return rates


def default_references(columns: Collection[str]) -> tuple[str, ...]:
    """Return the columns that are named after the competition's reference attacks."""
    return tuple(c for name in REFERENCES for c in columns if c.rpartition("/")[2] == name)


def select_columns(
    chosen: str | Sequence[str], columns: Collection[str], flag: str
) -> tuple[str, ...]:
    """Resolve names, comma-separated lists and patterns such as `*:loss` to score columns."""
    names, found = [], []
    for given in [chosen] if isinstance(chosen, str) else chosen:
        # A column's name may hold a comma, as in min_k:a=1,b=2.
        names += [given] if _matching_columns(given, columns) else given.split(",")
    for name in names:
        if "*" in name and name not in columns and (matches := _matching_columns(name, columns)):
            found += matches
        elif name != "@none":
            found.append(select_column(name, columns, flag))
    return tuple(dict.fromkeys(found))


def select_column(name: str, columns: Collection[str], flag: str) -> str:
    """Resolve a name to exactly one score column, or raise an error that lists the choices."""
    matches = _matching_columns(name, columns)
    if len(matches) == 1:
        return matches[0]
    problem = "fits several score columns" if matches else "is not a score column"
    raise AftertasteError(
        f"{name!r} {problem}. Give {flag} one of {', '.join(matches or columns)}."
    )


def _matching_columns(name: str, columns: Collection[str]) -> list[str]:
    """Match `name` exactly, else ignoring case and separators, else without the table prefix."""

    def normalise(text: str) -> str:
        return re.sub(r"[\s_-]+", "", text.casefold())

    pattern = normalise(name).replace("[", "[[]")
    return (
        [column for column in columns if column == name]
        or [column for column in columns if fnmatchcase(normalise(column), pattern)]
        or [column for column in columns if fnmatchcase(normalise(column), f"*/{pattern}")]
    )
