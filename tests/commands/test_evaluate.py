import csv
import json
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
from sklearn.metrics import roc_auc_score
from typer.testing import CliRunner

from aftertaste._util.errors import AftertasteError, Notice
from aftertaste.cli import app
from aftertaste.commands.evaluate import evaluate

pytestmark = pytest.mark.filterwarnings("ignore::aftertaste._util.errors.Notice")

COUNT = 400
IDS = [f"{row:03}" for row in range(COUNT)]
MEMBER = np.arange(COUNT) % 2 == 0


def write(path, columns):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])
    return str(path)


@pytest.fixture
def scores():
    noise = np.random.default_rng(0).normal(size=(3, COUNT))
    return {
        "sample_id": IDS,
        "membership_score": noise[0] + 2 * MEMBER,
        "status": ["ok"] * COUNT,
        "language": ["Go"] * 200 + ["Rust"] * 200,
        "tokens": list(range(COUNT)),
        "loss": noise[1] + MEMBER,
        "calibrated_probs": noise[2],
    }


@pytest.fixture
def labels(tmp_path):
    words = np.where(MEMBER, "member", "non-member")
    return write(tmp_path / "labels.csv", {"sample_id": IDS[::-1], "membership": words[::-1]})


def test_every_score_column_overall_and_by_language(scores, labels):
    result = evaluate(scores, labels).to_dict()
    assert list(result["attacks"]) == ["membership_score", "loss", "calibrated_probs"]
    assert result["novelty_references"] == ["loss", "calibrated_probs"]
    assert "our reading" in result["conventions"]["novelty"]
    assert (result["notes"], result["inflated"]) == ([], False)
    for name, found in result["attacks"].items():
        assert found["auc"] == pytest.approx(roc_auc_score(MEMBER, scores[name]))
        assert found["score"] == pytest.approx((found["auc"] + found["novelty"]) / 2)
        rust = found["by_language"]["Rust"]["auc"]
        assert rust == pytest.approx(roc_auc_score(MEMBER[200:], scores[name][200:]))
    loss = result["attacks"]["loss"]
    assert 0 < loss["novelty"] <= loss["tpr_at_1pct_fpr"] / 2


def test_every_form_of_table_gives_the_same_result(scores, labels, tmp_path):
    table = pa.table(scores)
    arrow_columns = {name: table[name] for name in scores} | {"tokens": range(COUNT)}
    path = write(tmp_path / "scores.csv", scores)
    for form in (path, table, SimpleNamespace(table=table), arrow_columns):
        assert evaluate(form, labels) == evaluate(scores, labels)


def test_without_references_novelty_is_an_upper_bound(scores, labels):
    result = evaluate({name: scores[name] for name in ("sample_id", "membership_score")}, labels)
    found = result.attacks["membership_score"]
    assert found.novelty == found.tpr_at_1pct_fpr > 0
    assert "upper bounds" in result.conventions()["novelty"]


def test_fitted_rows_are_left_out(scores, labels):
    scores["fitted_on"] = np.arange(COUNT) < 100
    with pytest.warns(Notice, match="Left out 100 rows that the detector was fitted on"):
        result = evaluate(scores, labels)
    assert (result.rows.fitted_left_out, result.inflated) == (100, False)
    expected = roc_auc_score(MEMBER[100:], scores["loss"][100:])
    assert result.attacks["loss"].auc == pytest.approx(expected)


@pytest.mark.parametrize(
    ("fitted", "asked"), [(MEMBER, False), ([True] * COUNT, False), (np.arange(COUNT) < 9, True)]
)
def test_fitted_rows_that_stay_are_announced(scores, labels, fitted, asked):
    with pytest.warns(Notice, match="INFLATED"):
        result = evaluate(scores | {"fitted_on": fitted}, labels, include_fitted=asked)
    assert result.inflated
    assert result.rows.members + result.rows.non_members == COUNT


def test_notes_list_the_rows_and_columns_left_out(tmp_path):
    scores = {
        "sample_id": list("abcdef"),
        "membership_score": [2.0, 1.0, None, 0.0, 5.0, 5.0],
        "pac": [float("nan")] * 6,
    }
    labels = {
        "sample_id": list("abcdeyz"),
        "membership": [1, 0, 1, 1, "", 1, 0],
        "language": ["Go", "Go", "Go", "Ruby", "Go", "Go", "Go"],
    }
    result = evaluate(scores, write(tmp_path / "labels.csv", labels))
    assert result.attacks["membership_score"].auc == pytest.approx(1 / 3)
    assert (list(result.by_language), result.references) == (["Go"], ())
    assert (result.rows.unlabelled, result.rows.only_in_scores) == (1, 1)
    for phrase in (
        "1 id ('f') of the scores",
        "2 ids ('y', …) of the labels",
        "1 unlabelled row",
        "no scores: pac",
        "1 in membership_score",
        "not by language: Ruby",
        "Too few non-members",
    ):
        assert any(phrase in note for note in result.notes), phrase


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"sample_id": ["x"], "loss": [1.0]}, "No id is in both"),
        ({"sample_id": ["000", "002"], "loss": [1.0, 2.0]}, "2 members and 0 non-members"),
        ({"sample_id": ["000", "001"], "tokens": [1, 2]}, "no scores"),
        ({"sample_id": ["000", "001"], "loss": [1.0]}, "columns differ in length"),
    ],
)
def test_unusable_tables(labels, table, message):
    with pytest.raises(AftertasteError, match=message):
        evaluate(table, labels)


def test_the_plot(scores, labels, tmp_path):
    evaluate(scores | {"$\\odd$": scores["loss"]}, labels, plot=tmp_path / "new" / "roc.svg")
    drawn = (tmp_path / "new" / "roc.svg").read_text(encoding="utf-8")
    assert "Log scale" in drawn
    assert f"loss: {roc_auc_score(MEMBER, scores['loss']):.3f}" in drawn
    with pytest.raises(AftertasteError, match=r"\.png"):
        evaluate(scores, labels, plot=tmp_path / "roc.txt")


def test_the_printed_table(scores, labels, tmp_path):
    scores |= {"[/odd]" + "x" * 40: MEMBER * 0.5 * (np.arange(COUNT) < 9), "fitted_on": MEMBER}
    arguments = ["evaluate", write(tmp_path / "scores.csv", scores), "--labels", labels]
    printed = CliRunner().invoke(app, arguments, env={"COLUMNS": "80"}).stdout
    assert max(map(len, printed.splitlines())) <= 80
    area = f"{roc_auc_score(MEMBER, scores['calibrated_probs']):.3f}"
    for phrase in (f"calibrated_probs {area}", "Rust", "[/odd]", "INFLATED", "395 in", "reading"):
        assert phrase in " ".join(printed.split())


@pytest.mark.parametrize("asks_for_help", [False, True])
def test_the_command_prints_pure_json_and_needs_no_torch(scores, tmp_path, asks_for_help):
    arguments = ["evaluate", write(tmp_path / "scores.csv", scores), "--json"]
    for name, part in (("a.csv", slice(100)), ("b.csv", slice(100, 398))):
        half = {"sample_id": IDS[part], "membership": MEMBER[part]}
        arguments += ["--labels", write(tmp_path / name, half)]
    run = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "aftertaste"]
        + (["--help"] if asks_for_help else arguments),
        capture_output=True,
        text=True,
        check=True,
    )
    imported = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "transformers", "matplotlib", "sklearn"}
    if not asks_for_help:
        assert json.loads(run.stdout)["attacks"]["loss"]["members"] == 199
        assert "note: Left out 2 ids" in run.stderr
