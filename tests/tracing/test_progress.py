"""The progress bar keeps moving during attacks that run the model again."""

import pytest
import tiny
from rich.console import Console
from rich.progress import Progress

from aftertaste import SourceFile, fit, score
from aftertaste.tracing.runtime.engine import Engine

FILES = [SourceFile(f"{n}.py", tiny.source_text(n, 2), "Python", n % 2 == 0) for n in range(40)]


@pytest.fixture
def bar(monkeypatch):
    """Yield the bar's position at each call of the model, then check that it reached the end."""
    steps, positions = [], []
    monkeypatch.setattr(Console, "is_terminal", True)
    monkeypatch.setattr(Progress, "advance", lambda _self, _task, count: steps.append(count))

    def watched(method):
        return lambda *arguments: (positions.append(sum(steps)), method(*arguments))[1]

    for name in ("run", "measure"):
        monkeypatch.setattr(Engine, name, watched(getattr(Engine, name)))
    yield positions
    assert min(steps) >= 0 and sum(steps) == len(FILES)


def longest_standstill(positions):
    return max(map(positions.count, positions)) / len(positions)


@pytest.mark.parametrize("attack", ["recall", "gradient_norm", "reference"])
def test_the_bar_moves_throughout_scoring(model_folder, bar, attack):
    second = {"reference_model": model_folder} if attack == "reference" else {}
    score(FILES, model_folder, attacks=attack, batch_tokens=1, progress=True, cache=False, **second)
    assert longest_standstill(bar) < 0.1 and bar[-1] < len(FILES)


@pytest.mark.filterwarnings("ignore::aftertaste.Notice")
def test_the_bar_moves_throughout_fitting(model_folder, bar):
    fit(FILES, model_folder, attacks="recall", parts=["probes"], batch_tokens=1, progress=True)
    assert longest_standstill(bar) < 0.1 and bar[-1] < len(FILES)
