import random
import string
import threading
from types import SimpleNamespace

import pytest
import tiny

from aftertaste import Dose, SourceFile, plant
from aftertaste.corpus import ReadSettings, read
from aftertaste.entry import attempt, budget
from aftertaste.tracing.engine import Engine


def babble(seed):
    """Only memory can predict it, so a little training leaves a mark."""
    draw = random.Random(seed)
    return "".join(draw.choices(string.printable[:95], k=draw.randint(90, 120)))


@pytest.fixture(scope="session")
def target(tmp_path_factory):
    """A tiny model that was trained on half of its `train` and `test` rows."""
    folder = tmp_path_factory.mktemp("target")
    base = tiny.saved(
        folder / "base", "llama", num_hidden_layers=1, hidden_size=64, initializer_range=0.1
    )
    files = [SourceFile(f"{n}.py", babble(n), "Python") for n in range(360)]
    dose = Dose(passes=8, learning_rate=1e-2, batch_size=12, warmup_steps=5)
    planted = plant(files, base, folder / "planted", dose=dose, validation_share=0.5)
    train, test = (list(read(planted.data, ReadSettings(s))) for s in ("train", "validation"))
    labels = [file.label for file in test]
    return SimpleNamespace(
        model=planted.model, data=planted.data, train=train, test=test, labels=labels
    )


class Clock:
    """Time passes only while the model runs: `seconds_per_token` for each, or as `pace` says."""

    def __init__(self):
        self.time, self.tokens, self.seconds_per_token = 0.0, 0, 0.01
        self.pace = lambda pieces: 1
        self.release = threading.Event()

    def hang(self):
        self.time += 1e9
        self.release.wait()


@pytest.fixture
def clock(monkeypatch):
    clock, run = Clock(), Engine.run

    def timed(self, pieces, *rest):
        tokens = sum(len(piece.ids) for piece in pieces)
        seconds = tokens * clock.seconds_per_token * clock.pace(pieces)
        results = run(self, pieces, *rest)
        clock.time, clock.tokens = clock.time + seconds, clock.tokens + tokens
        return results

    monkeypatch.setattr(budget, "now", lambda: clock.time)
    monkeypatch.setattr(Engine, "run", timed)
    yield clock
    clock.release.set()
    for thread in threading.enumerate():
        if thread.name == "aftertaste-entry":
            thread.join()


@pytest.fixture
def no_extra_passes(monkeypatch):
    monkeypatch.setattr(attempt, "try_extra_passes", lambda *_: None)
