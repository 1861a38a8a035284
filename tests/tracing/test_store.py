import errno
import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tiny
import torch
import transformers

from aftertaste import AftertasteError, Notice, SourceFile, score, trace
from aftertaste.tracing import store
from aftertaste.tracing.runtime import engine

FILES = [SourceFile(str(n), tiny.source_text(n, 3), "Python") for n in range(6)]


def entries(cache):
    return sorted(cache.rglob("*.safetensors"))


def test_a_second_run_does_not_even_load_the_model(model_folder, tmp_path, monkeypatch):
    first = score(FILES, model_folder, attacks="loss,pac,gradient_norm", cache=tmp_path)
    for loader in (transformers.PreTrainedModel, transformers.AutoTokenizer):
        monkeypatch.setattr(loader, "from_pretrained", lambda *_, **__: pytest.fail("loaded"))
    second = score(FILES, model_folder, attacks="loss,pac,gradient_norm", cache=tmp_path)
    assert first.record["tokens_through_model"] > 0 == second.record["tokens_through_model"]
    assert first.table == second.table


def test_a_second_run_imports_neither_torch_nor_pandas_nor_scipy(model_folder, tmp_path):
    program = (
        "import sys, aftertaste\n"
        "aftertaste.score([aftertaste.SourceFile('a', 'x = 1 + 2')], sys.argv[1], device='cpu')\n"
        "print(any(name in sys.modules for name in ('torch', 'pandas', 'scipy')))"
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


def test_layers_from_separate_runs_accumulate_in_one_entry(model_folder, monkeypatch):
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


def test_an_entry_copied_to_another_key_fails_its_checksum(tmp_path):
    kept = store.Store(tmp_path)
    kept.put("aa11", {"x": np.ones(3)})
    shutil.copy(tmp_path / "aa" / "11.safetensors", tmp_path / "aa" / "22.safetensors")
    with pytest.warns(Notice):
        assert kept.get("aa22") == {}


@pytest.mark.filterwarnings("error::aftertaste.Notice")
def test_concurrent_readers_never_see_a_partial_entry(tmp_path):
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


def test_a_damaged_marker_is_written_again_and_the_entries_are_kept(model_folder, tmp_path):
    score(FILES, model_folder, cache=tmp_path)
    (tmp_path / "aftertaste-store.json").write_text("")
    with pytest.warns(Notice, match="was damaged and has been written again"):
        assert score(FILES, model_folder, cache=tmp_path).record["tokens_through_model"] == 0


def test_the_scales_of_quantised_weights_are_part_of_the_key():
    model = tiny.model()
    layer = model.model.layers[0].mlp.down_proj
    layer.register_buffer("scales", torch.ones(32))
    layer.register_forward_hook(lambda module, _, result: result * module.scales)
    options = {"tokenizer": tiny.tokenizer()}
    before = score(FILES, model, **options).table
    layer.scales[:9] = 3
    after = score(FILES, model, **options).table
    assert before != after == score(FILES, model, cache=False, **options).table


def test_token_kinds_from_the_lexer_are_not_served_once_there_is_a_parser(model_folder):
    files = [SourceFile("a", 'x = f"{count + 1} items"\n', "Python")]

    def kinds(**options):
        return next(trace(files, model_folder, **options)).trace.kinds.tolist()

    without_the_grammar = (
        "import sys\n"
        "sys.modules['tree_sitter_python'] = None\n"
        "from aftertaste import SourceFile, trace\n"
        "(row,) = trace([SourceFile('a', sys.argv[2], 'Python')], sys.argv[1])\n"
        "print(row.trace.kinds.tolist())"
    )
    command = [sys.executable, "-c", without_the_grammar, model_folder, files[0].content]
    lexed = json.loads(subprocess.check_output(command))
    assert kinds() == kinds(cache=False) != lexed


@pytest.mark.filterwarnings("error::aftertaste.Notice")
def test_a_read_only_store_serves_what_it_holds(model_folder, tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    first = score(FILES[:4], model_folder, cache=tmp_path)
    for method in ("write_bytes", "write_text"):  # Modes wouldn't bind the superuser.
        monkeypatch.setattr(Path, method, refuse)
    assert score(FILES[:4], model_folder, cache=tmp_path).table == first.table
    with pytest.warns(Notice, match="Read-only file system.*goes on without storing"):
        more = score(FILES, model_folder, cache=tmp_path)
    rest = score(FILES[4:], model_folder, cache=False)
    assert more.record["tokens_through_model"] == rest.record["tokens_through_model"]


def test_the_run_continues_if_the_store_cannot_be_created(model_folder, tmp_path):
    (tmp_path / "file").touch()
    with pytest.warns(Notice, match="goes on without storing") as notices:
        found = score(FILES, model_folder, cache=tmp_path / "file" / "store")
    assert len(notices) == 1 and found.table == score(FILES, model_folder, cache=False).table
    with pytest.raises(AftertasteError, match="is a file"):
        score(FILES, model_folder, cache=tmp_path / "file")


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX modes")
def test_a_new_store_is_private_until_its_marker_is_shared(tmp_path):
    def is_private(path):
        return not path.stat().st_mode & 0o077

    store.Store(tmp_path / "new")
    assert is_private(tmp_path / "new")
    (given := tmp_path / "given").mkdir()
    given.chmod(0o755)
    store.Store(given).put("aa11", {"x": np.ones(3)})
    assert is_private(given / "aa") and not is_private(given)
    (given / "aftertaste-store.json").chmod(0o644)
    store.Store(given).put("bb11", {"x": np.ones(3)})
    (given / "usual").mkdir()
    assert (given / "bb").stat().st_mode == (given / "usual").stat().st_mode


def test_the_cache_command_counts_and_clears_only_our_files(command, tmp_path):
    folder, name = tmp_path / "store", "0" * 38 + ".safetensors"
    assert command("cache", "--cache", folder) == (0, f"{folder}: 0 entries, 0 bytes\n")
    assert not folder.exists()
    for key in ("aa" + "1" * 38, "bb" + "1" * 38):
        store.Store(folder).put(key, {"x": np.ones(3)})
    size = 5 + sum(path.stat().st_size for path in entries(folder))
    (folder / "aa" / f".{name}.0123abcd.partial").write_text("12345")
    others = [folder / name, folder / "aa" / "model.safetensors", tmp_path / "else" / "cc" / name]
    for path in others:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("not ours")
    (folder / "cc").symlink_to(others[-1].parent)
    held = f"2 entries, {size} bytes\n"
    assert command("cache", "--cache", folder) == (0, f"{folder}: {held}")
    assert command("cache", "--cache", folder, "--clear") == (0, f"{folder}: deleted {held}")
    assert command("cache", "--cache", folder)[1].endswith(": 0 entries, 0 bytes\n")
    assert "not a trace store" in command("cache", "--cache", tmp_path / "else", "--clear")[0]
    assert all(path.exists() for path in others)


def test_no_result_waits_for_the_batches_of_later_files(model_folder, monkeypatch):
    files = [SourceFile(str(n), tiny.source_text(0, n)) for n in range(1, 7)]
    list(trace(files[:1], model_folder))
    run, batches = engine.Engine.run, []
    monkeypatch.setattr(engine.Engine, "run", lambda *a: batches.append(a) or run(*a))
    results = trace(files, model_folder, batch_tokens=1)
    assert [len(batches) for _ in results] == [0, 1, 2, 3, 4, 5]
