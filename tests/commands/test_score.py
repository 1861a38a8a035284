"""`score` from end to end, as a function and as a command."""

import csv
import json
from importlib import metadata
from pathlib import Path

import pytest
import tiny
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import aftertaste
from aftertaste import AftertasteError, SourceFile, score
from aftertaste.attacks import default_attacks


def test_every_input_gets_a_row_and_a_status(command, model_folder, tmp_path):
    contents = ["x=1", None, tiny.source_text(0), "", "x", "a\0b\0\0\0", "y = 2"]
    rows = ({"sample_id": f"00{n}", "content": text} for n, text in enumerate(contents))
    table, output = tmp_path / "in.jsonl", tmp_path / "out.csv"
    table.write_text("\n".join(map(json.dumps, rows)))
    code, printed = command(
        "score", table, "--model", model_folder, "-o", output, "--max-tokens", 20
    )
    assert code == 0 and "Scored 3 of 7 files" in printed and "1 cut at --max-tokens 20" in printed
    written = list(csv.DictReader(output.read_text().splitlines()))
    assert list(written[0]) == [
        "sample_id",
        "membership_score",
        "status",
        "language",
        "tokens",
        *default_attacks(),
    ]
    assert [row["sample_id"] for row in written] == [f"00{n}" for n in range(7)]
    statuses = [row["status"].split(":")[0] for row in written]
    assert statuses == ["ok", "empty", "truncated", "empty", "too short", "binary", "ok"]
    for row, status in zip(written, statuses, strict=True):
        scored = {bool(row[name]) for name in ("membership_score", *default_attacks())}
        assert scored == {status in ("ok", "truncated")}
    record = json.loads((tmp_path / "out.csv.run.json").read_text())
    assert record["settings"]["max_tokens"] == 20 and record["model"]["depth"] == 3
    assert record["versions"]["torch"] == metadata.version("torch")


def test_plant_fit_score_and_evaluate_work_together(command, model_folder, tmp_path):
    for number in range(80):
        (tmp_path / f"{number}.py").write_text(tiny.source_text(number, 3))
    out = tmp_path / "planted"
    dose = ["--passes", 10, "--learning-rate", 0.01]
    code, printed = command("plant", tmp_path, "--model", model_folder, "-o", out, *dose)
    assert code == 0 and "Planted 40 members" in printed
    common = [out / "data", "--model", out / "model"]
    code, printed = command("fit", *common, "--split", "train", "-o", out / "detector")
    assert code == 0 and "text only" in printed and "the model adds" in printed
    flags = ["--split", "validation", "--detector", out / "detector", "-o", out / "s.parquet"]
    assert command("score", *common, *flags)[0] == 0
    code, printed = command("evaluate", out / "s.parquet", "--labels", out / "data", "--json")
    assert code == 0 and json.loads(printed)["attacks"]["membership_score"]["auc"] > 0.7


@pytest.mark.parametrize(
    ("output", "message"),
    [
        ("a.py/out.csv", "Can't write"),
        ("out.xlsx", "xlsx"),
        ("d.csv", "folder"),
        ("t.csv", "also an input"),
    ],
)
def test_a_bad_output_is_one_line_before_the_model_loads(command, tmp_path, output, message):
    (tmp_path / "a.py").write_text("x = 1")
    (tmp_path / "t.csv").write_text("id,content\n1,x = 1\n")
    (tmp_path / "d.csv").mkdir()
    code, _ = command("score", tmp_path / "t.csv", "--model", "/no/model", "-o", tmp_path / output)
    assert code.startswith("error: ") and message in code and "\n" not in code


def test_no_model_and_nothing_to_score(command, model_folder, tmp_path):
    with pytest.raises(AftertasteError, match="Give --model"):
        score([SourceFile("a", "x = 1")])
    (tmp_path / "a.py").touch()
    code, _ = command("score", tmp_path, "--model", model_folder, "-o", tmp_path / "out.csv")
    assert "No file could be scored (empty)" in code


def test_everything_that_is_exported_exists():
    for name in aftertaste.__all__:
        assert callable(getattr(aftertaste, name)), name
    assert dir(aftertaste) == sorted([*aftertaste.__all__, "attacks"])


def test_a_real_model_gives_the_starter_kits_loss():
    name, path = "EleutherAI/pythia-70m", Path(json.__file__).with_name("decoder.py")
    scores = score(path, name, max_tokens=512, device="cpu")
    text = path.read_bytes().decode()
    ids = AutoTokenizer.from_pretrained(name)(
        text, truncation=True, max_length=512, return_tensors="pt"
    )
    with torch.no_grad():
        model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
        starter = -model(**ids, labels=ids.input_ids).loss.item()
    (row,) = scores.table.to_pylist()
    assert row["loss"] == pytest.approx(starter, abs=1e-3)
    assert (row["status"], row["language"], row["tokens"]) == ("truncated", "Python", 512)
    assert len(scores.record["model"]["revision"]) == 40


def test_each_repeated_attack_and_model_flag_gets_its_columns(command, model_folder, tmp_path):
    (tmp_path / "a.py").write_text(tiny.source_text(0))
    other = tiny.saved(tmp_path / "runs" / "other", seed=1)
    flags = ["--attacks", "loss", "--attacks", "zlib", "--model", model_folder, "--model", other]
    assert command("score", tmp_path / "a.py", *flags, "-o", tmp_path / "out.jsonl")[0] == 0
    row = json.loads((tmp_path / "out.jsonl").read_text())
    for model in (model_folder, other):
        (alone,) = score(tmp_path / "a.py", model, attacks="loss,zlib").table.to_pylist()
        for name in ("membership_score", "status", "loss", "zlib"):
            assert row[f"{name}@{model.name}"] == alone[name]
    assert row["membership_score"] == row[f"membership_score@{model_folder.name}"]
    record = json.loads((tmp_path / "out.jsonl.run.json").read_text())
    assert list(record["models"]) == [model_folder.name, "other"]


def test_repeated_and_unused_flags_are_reported(command, model_folder, tmp_path):
    (tmp_path / "a.py").write_text("x = 1")
    code, _ = command("fit", tmp_path, "--model", "a", "--model", "b", "-o", tmp_path / "d")
    assert "takes one --model" in code
    common = ["score", tmp_path / "a.py", "--model", model_folder, "-o", tmp_path / "out.csv"]
    flags = ["--max-tokens", 9, "--max-tokens", 8, "--reference-model", "/never/loaded"]
    assert command(*common, *flags)[0] == 0
    assert "--max-tokens is given more than once" in command.stderr
    assert "Ignored --reference-model" in command.stderr and "Read 1 file" in command.stderr


def test_keywords_and_named_attacks(model_folder):
    files = [SourceFile("a", tiny.source_text(0))]
    with pytest.raises(AftertasteError, match=r"'max_token'.*max_tokens, window"):
        score(files, model_folder, max_token=9)
    named = {"k": "min_k:fraction=1", "own": lambda trace: trace.log_prob.mean(), "loss": "loss"}
    (row,) = score(files, model_folder, attacks=named).table.to_pylist()
    assert row["k"] == pytest.approx(row["loss"]) == row["own"]


def test_escape_codes_never_reach_the_terminal(command, model_folder, tmp_path):
    (tmp_path / "in.jsonl").write_text(json.dumps({"id": "a\x1b[2J", "content": "x = 1 + 2"}))
    flags = ["--model", model_folder, "-o", tmp_path / "out.csv"]
    printed = command("score", tmp_path / "in.jsonl", *flags)[1]
    assert "\x1b" not in printed and r"a\x1b[2J" in printed
