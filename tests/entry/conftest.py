import random
import string
import threading
from types import SimpleNamespace

import pytest
import tiny

from aftertaste import Dose, SourceFile, plant
from aftertaste.corpus import ReadSettings, read
from aftertaste.entry import budget, extra_attacks, labels, text
from aftertaste.stats import two_sample
from aftertaste.tracing.runtime.engine import Engine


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
    truth = [file.label for file in test]
    return SimpleNamespace(
        model=planted.model, data=planted.data, train=train, test=test, labels=truth
    )


class Clock:
    """Time passes only in the model, for each token and as `pace` says, and in fits, for each row.

    A detector's fit is several times slower than the planner's first guess.
    """

    def __init__(self):
        self.time, self.tokens, self.seconds_per_token = 0.0, 0, 0.01
        self.seconds_per_row = {"text_features": 0.002, "fit_text": 0.02, "fit_parts": 0.02}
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

    def charge(module, name):
        function = getattr(module, name)

        def charged(rows, *rest, **named):
            if name == "text_features":
                count = len(rows := list(rows))
            else:
                count = rows.shape[0] if name == "fit_text" else len(rows.labels)
            clock.time += count * clock.seconds_per_row[name]
            return function(rows, *rest, **named)

        monkeypatch.setattr(module, name, charged)

    for name in clock.seconds_per_row:
        for module in (labels, text, two_sample):
            if hasattr(module, name):
                charge(module, name)
    monkeypatch.setattr(budget, "now", lambda: clock.time)
    monkeypatch.setattr(Engine, "run", timed)
    yield clock
    clock.release.set()
    for thread in threading.enumerate():
        if thread.name == "aftertaste-entry":
            thread.join()


@pytest.fixture
def no_extra_passes(monkeypatch):
    monkeypatch.setattr(extra_attacks, "EXTRA_PASSES", ())
