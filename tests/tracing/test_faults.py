"""Models that don't load, invalid options, devices that fail, and runs that are interrupted."""

import errno
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import tiny
import torch
import transformers

from aftertaste import AftertasteError, Notice, SourceFile, score
from aftertaste.tracing.models import hardware
from aftertaste.tracing.runtime import engine

FILES = [SourceFile(str(n), tiny.source_text(n, 3), "Python") for n in range(8)]


def losses(model, files=FILES, **options):
    table = score(files, model, **{"tokenizer": tiny.tokenizer(), "cache": False} | options).table
    return table["loss"].to_numpy(), table["status"].to_pylist()


def refusal(model, **options):
    with pytest.raises(AftertasteError) as caught:
        score(FILES, model, **options)
    assert "\n" not in str(caught.value)
    return str(caught.value)


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    return folder


def test_a_folder_without_a_usable_model_is_refused(tmp_path):
    assert "not a folder" in refusal(tmp_path / "absent")
    assert "not a folder" in refusal("~no-such-user/model")
    assert "no config.json" in refusal(tmp_path)
    unknown = edit_config(tiny.saved(tmp_path / "a"), model_type="starcoder9")
    assert "'starcoder9'" in refusal(unknown) and "Upgrade transformers" in refusal(unknown)
    edit_config(unknown, auto_map={"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"})
    (unknown / "own.py").write_text("raise SystemExit('this must not run')")
    assert "--trust-remote-code" in refusal(unknown)
    (tiny.saved(tmp_path / "b") / "model.safetensors").write_bytes(b"cut short")
    assert "files are complete" in refusal(tmp_path / "b")
    tiny.model("gpt2").save_pretrained(tmp_path / "c")
    assert "no tokenizer files" in refusal(tmp_path / "c")
    tiny.model().model.save_pretrained(tmp_path / "d")
    assert "lacks weights" in refusal(tmp_path / "d")


def test_encoders_are_refused(tmp_path):
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.BertConfig(vocab_size=tiny.VOCABULARY, intermediate_size=32, **sizes)
    transformers.BertForMaskedLM(config).save_pretrained(tmp_path / "bert")
    assert "as an encoder does" in refusal(tmp_path / "bert", tokenizer=tiny.tokenizer())
    transformers.T5Config().save_pretrained(tmp_path / "t5")
    assert "encoder-decoder" in refusal(tmp_path / "t5")


@pytest.mark.parametrize(
    ("kind", "remedy"),
    [
        ("GatedRepoError", "gated. Accept its terms"),
        ("RepositoryNotFoundError", "no folder or Hub model has this name"),
        ("LocalEntryNotFoundError", "Connect, or give a folder"),
    ],
)
def test_hub_errors_get_a_one_line_remedy(monkeypatch, kind, remedy):
    def refuse(*_, **__):
        error = getattr(huggingface_hub.errors, kind)
        raise error.__new__(error, "many\nlines")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", refuse)
    assert remedy in refusal("owner/model")


@pytest.mark.parametrize("name", ["max_tokens", "window", "batch_tokens"])
def test_an_option_that_is_not_a_number_is_refused(model_folder, name):
    assert f"`{name}` must be a number, not '64' (str)" in refusal(model_folder, **{name: "64"})


@pytest.mark.parametrize("name", ["max_tokens", "window"])
def test_a_token_count_must_be_a_whole_number_of_any_numeric_type(model_folder, name):
    for value in (16.5, float("inf"), float("nan")):
        assert "Give a whole number" in refusal(model_folder, **{name: value})
    expected = score(FILES, model_folder, **{name: 16}).table
    for value in (16.0, np.int64(16)):
        result = score(FILES, model_folder, **{name: value})
        assert result.table == expected and result.record["tokens_through_model"] == 0


def test_a_window_beyond_the_context_is_refused(model_folder):
    assert "context of 128" in refusal(model_folder, window=129)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine where CUDA can't run")
def test_a_listed_gpu_that_cannot_run_a_kernel_is_reported_before_loading(
    model_folder, monkeypatch
):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(
        transformers.PreTrainedModel, "from_pretrained", lambda *_, **__: pytest.fail("loaded")
    )
    assert "'cuda:0' can't run PyTorch" in refusal(model_folder)


@pytest.mark.parametrize(
    ("capability", "stored", "dtype"),
    [
        ((7, 5), "bfloat16", torch.float16),
        ((8, 0), "bfloat16", torch.bfloat16),
        ((8, 0), "float32", torch.float16),
    ],
)
def test_precision_follows_the_gpu_and_the_weights(monkeypatch, capability, stored, dtype):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    assert hardware.choose_dtype("auto", torch.device("cuda"), stored) == dtype
    assert hardware.choose_dtype("auto", torch.device("mps"), stored) == torch.float16
    assert hardware.choose_dtype("auto", torch.device("cpu"), stored) == torch.float32


def test_float16_overflow_is_run_again_in_float32():
    model = tiny.model()
    for layer in (model.model.layers[0].mlp.up_proj, model.model.layers[0].mlp.down_proj):
        layer.weight.data *= 2000
    expected = losses(model)[0]
    assert not model.half()(torch.arange(20)[None]).logits.isfinite().all()
    with pytest.warns(Notice, match="run again in float32"):
        found = losses(model)[0]
    np.testing.assert_allclose(found, expected, atol=0.02)
    assert {p.dtype for p in model.parameters()} == {torch.float16}


def test_output_that_is_never_finite_fails_only_that_file():
    model = tiny.model()
    model.model.embed_tokens.weight.data[tiny.tokenizer()("~").input_ids[0]] = float("nan")
    values, statuses = losses(model, [FILES[0], SourceFile("bad", "x = ~ 1"), FILES[1]])
    assert statuses == ["ok", "failed: the model's output is not finite", "ok"]
    assert np.isnan(values).tolist() == [False, True, False]


def test_running_out_of_memory_shrinks_the_batch():
    model = tiny.model()
    files = [*FILES, SourceFile("long", tiny.source_text(0, 12))]
    expected = losses(model, files)[0]

    def limit(_, arguments):
        if arguments[0].numel() > 90:
            raise torch.cuda.OutOfMemoryError("CUDA out of memory")

    model.model.embed_tokens.register_forward_pre_hook(limit)
    with pytest.warns(Notice, match="smaller batches"):
        found, statuses = losses(model, files)
    np.testing.assert_allclose(found[:-1], expected[:-1], atol=1e-4)
    assert statuses[-1] == "out of memory: lower --window"


def test_a_long_file_resumes_at_the_window_where_it_stopped(model_folder, monkeypatch, tmp_path):
    files = [SourceFile("long", tiny.source_text(0, 40))]
    options = {"window": 32, "batch_tokens": 32}
    whole = score(files, model_folder, cache=False, **options)
    run, calls = engine.Engine.run, iter(range(8))

    def interrupted(*arguments):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return run(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(engine.Engine, "run", interrupted)
        score(files, model_folder, cache=tmp_path, **options)
    resumed = score(files, model_folder, cache=tmp_path, **options)
    assert resumed.table == whole.table
    assert resumed.record["tokens_through_model"] == whole.record["tokens_through_model"] - 8 * 32
    assert len(list(tmp_path.rglob("*.safetensors"))) == 2


def test_a_full_cache_stops_the_storing_and_not_the_run(model_folder, monkeypatch, tmp_path):
    whole = score(FILES, model_folder, cache=False)
    write, room = Path.write_bytes, iter(range(5))

    def filling(path, data):
        if next(room, None) is None:
            write(path, data[:10])
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return write(path, data)

    with monkeypatch.context() as patch, pytest.warns(Notice, match="No space left") as notices:
        patch.setattr(Path, "write_bytes", filling)
        assert score(FILES, model_folder).table == whole.table
    assert len(notices) == 1 and not list(tmp_path.rglob("*.partial"))
    resumed = score(FILES, model_folder, tmp_path / "scores.csv")
    assert 0 < resumed.record["tokens_through_model"] < whole.record["tokens_through_model"]
    np.testing.assert_allclose(resumed.table["loss"], whole.table["loss"], atol=1e-5)


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("name", ["SIGKILL", "SIGINT"])
def test_the_same_command_resumes_after_a_signal(model_folder, tmp_path, name):
    table, output, cache = tmp_path / "in.jsonl", tmp_path / "out.csv", tmp_path / "cache"
    rows = ({"sample_id": n, "content": tiny.source_text(n)} for n in range(400))
    table.write_text("\n".join(map(json.dumps, rows)))
    command = [sys.executable, "-m", "aftertaste", "score", table, "--model", model_folder]
    process = subprocess.Popen(
        [*command, "-o", output, "--cache", cache, "--batch-tokens", "1"],
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while len(list(cache.glob("*/*.safetensors"))) < 20:
        assert process.poll() is None
        time.sleep(0.01)
    process.send_signal(getattr(signal, name))
    assert b"Traceback" not in process.communicate()[1]
    assert process.returncode != 0 and not output.exists()
    resumed = score(table, model_folder, output, cache=cache)
    whole = score(table, model_folder, cache=False)
    assert 0 < resumed.record["tokens_through_model"] < whole.record["tokens_through_model"]
    np.testing.assert_allclose(resumed.table["loss"], whole.table["loss"], atol=1e-5)
