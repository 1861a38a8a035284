import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tiny

from aftertaste import AftertasteError, Notice, SourceFile, score, trace
from aftertaste.tracing import engine, store, workers

FILES = [SourceFile(str(n), tiny.source_text(n, 3), "Python") for n in range(6)]


def entries(cache):
    return sorted(cache.rglob("*.safetensors"))


def test_a_second_run_does_not_even_load_the_model(model_folder, tmp_path, monkeypatch):
    first = score(FILES, model_folder, attacks="loss,pac,gradient_norm", cache=tmp_path)
    monkeypatch.setattr(workers.LocalWorkers, "__init__", lambda *_: pytest.fail("loaded"))
    monkeypatch.setattr("aftertaste.tracing.session.Session.encoder", None)
    second = score(FILES, model_folder, attacks="loss,pac,gradient_norm", cache=tmp_path)
    assert first.record["tokens_through_model"] > 0 == second.record["tokens_through_model"]
    assert first.table == second.table


def test_a_second_run_does_not_import_torch(model_folder, tmp_path):
    program = (
        "import sys, aftertaste\n"
        "aftertaste.score([aftertaste.SourceFile('a', 'x = 1 + 2')], sys.argv[1], device='cpu')\n"
        "print('torch' in sys.modules)"
    )
    command = [sys.executable, "-c", program, model_folder]
    assert [subprocess.check_output(command, text=True) for _ in "12"] == ["True\n", "False\n"]


def test_two_checkpoints_saved_to_one_path_get_their_own_scores(tmp_path):
    tables = []
    for seed in (0, 1):
        folder = tiny.saved(tmp_path / "model", seed=seed)
        tables.append(score(FILES, folder, cache=tmp_path / "cache").table)
        assert tables[-1] == score(FILES, folder, cache=False).table
    assert tables[0] != tables[1]


@pytest.mark.parametrize(
    "change",
    [{"max_tokens": 9}, {"window": 8}, {"dtype": "bfloat16"}, {"tokenizer": tiny.tokenizer(True)}],
)
def test_other_settings_are_not_served_from_the_store(model_folder, change):
    plain = score(FILES, model_folder).table
    changed = score(FILES, model_folder, **change).table
    assert changed == score(FILES, model_folder, cache=False, **change).table != plain


def test_one_changed_weight_or_setting_of_a_loaded_model_is_noticed():
    def tokens_run(model):
        return score(FILES, model, tokenizer=tiny.tokenizer()).record["tokens_through_model"]

    model = tiny.model("starcoder2")
    assert tokens_run(model) > 0 == tokens_run(tiny.model("starcoder2"))
    model.model.norm.weight.data[3] += 1e-3
    assert tokens_run(model) > 0
    assert tokens_run(tiny.model("starcoder2", sliding_window=5)) > 0


def test_layers_add_up_in_one_entry(model_folder, monkeypatch):
    list(trace(FILES, model_folder, layers=[0]))
    list(trace(FILES, model_folder, layers=[2]))
    monkeypatch.setattr(engine.Engine, "run", lambda *_: pytest.fail("ran the model"))
    assert all(list(r.trace.pooled) == [0, 2] for r in trace(FILES, model_folder, layers=[0, 2]))


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: data[:-9] + bytes([data[-9] ^ 1]) + data[-8:],
        lambda data: b"\0" * len(data),
    ],
)
def test_damaged_entries_are_computed_again_with_a_notice(model_folder, tmp_path, damage):
    first = score(FILES, model_folder, cache=tmp_path)
    for path in entries(tmp_path):
        path.write_bytes(damage(path.read_bytes()))
    with pytest.warns(Notice, match="Damaged"):
        second = score(FILES, model_folder, cache=tmp_path)
    assert second.table == first.table
    assert score(FILES, model_folder, cache=tmp_path).record["tokens_through_model"] == 0


def test_an_entry_under_another_name_is_not_believed(tmp_path):
    kept = store.Store(tmp_path)
    kept.put("aa11", {"x": np.ones(3)})
    shutil.copy(tmp_path / "aa" / "11.safetensors", tmp_path / "aa" / "22.safetensors")
    with pytest.warns(Notice):
        assert kept.get("aa22") == {}


@pytest.mark.filterwarnings("error::aftertaste.Notice")
def test_readers_never_meet_half_an_entry(tmp_path):
    def work(number):
        kept = store.Store(tmp_path)
        for _ in range(100):
            kept.put("abcd", {"x": np.full(20_000, number)})
            assert len(set(kept.get("abcd")["x"])) == 1

    with ThreadPoolExecutor(3) as threads:
        list(threads.map(work, range(3)))
    assert len(list((tmp_path / "ab").iterdir())) == 1


def test_a_newer_store_is_refused(model_folder, tmp_path):
    (tmp_path / "aftertaste-store.json").write_text(json.dumps({"format_version": 3}))
    with pytest.raises(AftertasteError, match=r"has format 3.*Upgrade"):
        score(FILES, model_folder, cache=tmp_path)
