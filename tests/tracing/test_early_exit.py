"""An early-exit pass loads no later layers, once the store has the model's hashes."""

import numpy as np
import pytest
import tiny

from aftertaste import AftertasteError, SourceFile
from aftertaste.tracing import Needs, Tracer
from aftertaste.tracing.options import PassSettings
from aftertaste.tracing.runtime.engine import Engine

FILES = [SourceFile("a", tiny.source_text(0, 3), "Python")]


@pytest.fixture
def layer_counts(monkeypatch):
    """Record the number of layers of each model that is loaded."""
    found, start = [], Engine.__init__

    def counted(self, *args, **kwargs):
        start(self, *args, **kwargs)
        found.append(len(self.blocks))

    monkeypatch.setattr(Engine, "__init__", counted)
    return found


@pytest.mark.parametrize("family", ["starcoder2", "gpt2", "gpt_neox", "gemma2", "mixtral"])
def test_only_the_layers_that_are_needed_are_loaded(tmp_path, layer_counts, family):
    folder = tiny.saved(tmp_path / "m", family)
    with Tracer(folder, PassSettings()) as tracer, tracer.store.paused():
        (whole,) = tracer.traces(FILES, Needs((0, 1)))
    with Tracer(folder, PassSettings()) as tracer:
        for layer in (0, 1):
            (part,) = tracer.traces(FILES, Needs((layer,), head=False))
            np.testing.assert_array_equal(part.trace.pooled[layer], whole.trace.pooled[layer])
        (again,) = tracer.traces(FILES)
        np.testing.assert_array_equal(again.trace.log_prob, whole.trace.log_prob)
    assert layer_counts == [3, 1, 2, 3]


def test_weights_that_change_during_a_run_are_detected(tmp_path):
    with Tracer(folder := tiny.saved(tmp_path / "m"), PassSettings()):
        pass
    with Tracer(folder, PassSettings()) as tracer:
        tiny.saved(folder, seed=1)
        with pytest.raises(AftertasteError, match="changed during the run"):
            list(tracer.traces(FILES, Needs((0,), head=False)))
        # A caller that goes on must not get the new model's traces under the old model's key.
        with pytest.raises(AftertasteError, match="changed during the run"):
            list(tracer.traces(FILES))
