"""The bar under attacks that run the model again."""

from contextlib import nullcontext

import pytest
import tiny

from aftertaste import SourceFile, fit, score
from aftertaste.commands import fit as fitting
from aftertaste.commands.score import run as scoring
from aftertaste.tracing.runtime.engine import Engine

FILES = [SourceFile(f"{n}.py", tiny.source_text(n, 2), "Python", n % 2 == 0) for n in range(40)]


@pytest.fixture
def bar(monkeypatch):
    """Where the bar stood at each call of the model, and where it ended."""
    steps, stood = [], []
    for module in (scoring, fitting):
        monkeypatch.setattr(module, "progress_bar", lambda *_: nullcontext(steps.append))

    def watched(method):
        return lambda *arguments: (stood.append(sum(steps)), method(*arguments))[1]

    for name in ("run", "measure"):
        monkeypatch.setattr(Engine, name, watched(getattr(Engine, name)))
    yield stood
    assert min(steps) >= 0 and sum(steps) == len(FILES)


def longest_standstill(stood):
    return max(map(stood.count, stood)) / len(stood)


@pytest.mark.parametrize("attack", ["recall", "gradient_norm", "reference"])
def test_the_bar_moves_throughout_scoring(model_folder, bar, attack):
    second = {"reference_model": model_folder} if attack == "reference" else {}
    score(FILES, model_folder, attacks=attack, batch_tokens=1, cache=False, **second)
    assert longest_standstill(bar) < 0.1 and bar[-1] < len(FILES)


@pytest.mark.filterwarnings("ignore::aftertaste.Notice")
def test_the_bar_moves_throughout_fitting(model_folder, bar):
    fit(FILES, model_folder, attacks="recall", parts=["probes"], batch_tokens=1)
    assert longest_standstill(bar) < 0.1 and bar[-1] < len(FILES)
