"""A pass that stops early loads no later block, once the store knows the model."""

import numpy as np
import pytest
import tiny

from aftertaste import AftertasteError, SourceFile
from aftertaste.tracing import Needs, Tracer
from aftertaste.tracing.options import PassSettings
from aftertaste.tracing.runtime.engine import Engine

FILES = [SourceFile("a", tiny.source_text(0, 3), "Python")]


@pytest.fixture
def depths(monkeypatch):
    """The number of blocks of each model that is loaded."""
    found, start = [], Engine.__init__

    def counted(self, *args, **kwargs):
        start(self, *args, **kwargs)
        found.append(len(self.blocks))

    monkeypatch.setattr(Engine, "__init__", counted)
    return found


@pytest.mark.parametrize("family", ["starcoder2", "gpt2", "gpt_neox", "gemma2", "mixtral"])
def test_blocks_are_loaded_as_far_as_they_are_needed(tmp_path, depths, family):
    folder = tiny.saved(tmp_path / "m", family)
    with Tracer(folder, PassSettings()) as tracer, tracer.store.paused():
        (whole,) = tracer.traces(FILES, Needs((0, 1)))
    with Tracer(folder, PassSettings()) as tracer:
        for layer in (0, 1):
            (part,) = tracer.traces(FILES, Needs((layer,), head=False))
            np.testing.assert_array_equal(part.trace.pooled[layer], whole.trace.pooled[layer])
        (again,) = tracer.traces(FILES)
        np.testing.assert_array_equal(again.trace.log_prob, whole.trace.log_prob)
    assert depths == [3, 1, 2, 3]


def test_other_weights_do_not_pass_for_the_known_ones(tmp_path):
    with Tracer(folder := tiny.saved(tmp_path / "m"), PassSettings()):
        pass
    with Tracer(folder, PassSettings()) as tracer:
        tiny.saved(folder, seed=1)
        with pytest.raises(AftertasteError, match="changed during the run"):
            list(tracer.traces(FILES, Needs((0,), head=False)))
