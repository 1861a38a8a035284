"""Each fault that the preflight looks for, with its fallback."""

import pytest
import tiny
import torch
from tokenizers import normalizers
from transformers import AutoTokenizer, ByT5Tokenizer

from aftertaste import SourceFile, entry_run
from aftertaste.tracing.runtime.engine import Engine

pytestmark = pytest.mark.filterwarnings("ignore::aftertaste._util.errors.Notice")
FILES = [SourceFile(f"{n}.py", tiny.source_text(n), "Python") for n in range(4)]


@pytest.fixture
def fallbacks(tmp_path, clock):
    def run(model, outcome="complete", **more):
        path = tmp_path / "s.csv"
        result = entry_run(FILES, model, path, budget_minutes=600, cache=False, **more)
        assert result.record["outcome"] == outcome, result.record["notes"]
        assert len(set(result.scores)) == (len(FILES) if outcome == "complete" else 1)
        return {c["check"]: c["fallback"] for c in result.record["preflight"] if c["fallback"]}

    return run


def test_a_sound_model_needs_no_fallback_but_for_its_special_tokens(fallbacks, tmp_path):
    assert set(fallbacks(tiny.saved(tmp_path / "plain"))) == {"bos", "pad"}
    assert set(fallbacks(tiny.saved(tmp_path / "bos", bos=True))) == {"pad"}


def test_a_slow_tokenizer(fallbacks):
    assert "offsets" in fallbacks(tiny.model(), tokenizer=ByT5Tokenizer(extra_ids=0))


def test_a_tokenizer_that_drops_whitespace(fallbacks, model_folder):
    lossy = AutoTokenizer.from_pretrained(model_folder)
    lossy.backend_tokenizer.normalizer = normalizers.Replace(" ", "")
    assert "all the same" in fallbacks(model_folder, tokenizer=lossy)["round_trip"]


def test_no_parser(fallbacks, model_folder):
    assert "lexer" in fallbacks(model_folder, language="Kotlin")["parser"]


def test_a_context_that_is_shorter_than_stated(fallbacks):
    model = tiny.model("gpt2", n_positions=40)
    model.config.n_positions = 128
    assert "windows of" in fallbacks(model, tokenizer=tiny.tokenizer())["context"]


def test_float16_overflow(fallbacks):
    model = tiny.model()
    with torch.no_grad():
        for part in ("up_proj", "gate_proj"):
            getattr(model.model.layers[0].mlp, part).weight.mul_(1000)
    assert "float32" in fallbacks(model.half(), tokenizer=tiny.tokenizer())["precision"]


def test_a_device_that_cannot_run(fallbacks, model_folder):
    assert "CPU" in fallbacks(model_folder, device="cuda:99")["device"]


def test_every_copy_is_warmed_before_the_timing(fallbacks, model_folder, clock, monkeypatch):
    engines, run = [], Engine.run
    monkeypatch.setattr(Engine, "run", lambda self, *a: engines.append(self) or run(self, *a))
    fallbacks(model_folder, device="cpu,cpu")
    assert engines[0] is not engines[1]


def test_a_model_that_gives_nothing_finite(fallbacks):
    model = tiny.model()
    model.lm_head.weight.data.fill_(float("nan"))
    assert "forward_pass" in fallbacks(model, "model_failed", tokenizer=tiny.tokenizer())
