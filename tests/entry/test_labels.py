"""What labels are used for, and when they are not."""

import random
import threading
from dataclasses import replace

import numpy as np
import pytest
from made_up import shortcut

from aftertaste import entry_run
from aftertaste.attacks import attack, passes
from aftertaste.entry import extra_attacks, preflight, text
from aftertaste.entry import labels as fitting
from aftertaste.stats.folds import assign_folds
from aftertaste.stats.metrics import auc
from aftertaste.stats.text import fit_text, text_features

pytestmark = [
    pytest.mark.filterwarnings("ignore::aftertaste._util.errors.Notice"),
    pytest.mark.usefixtures("clock"),
]


@pytest.fixture
def run(tmp_path):
    def run(test, model, train, **more):
        path = tmp_path / "s.csv"
        return entry_run(test, model, path, budget_minutes=600, train=train, cache=False, **more)

    return run


def test_labels_of_this_model_give_a_detector_and_results_apart(target, run, no_extra_passes):
    result = run(target.test, target.model, target.train + target.test)
    record = result.record
    assert record["checks"]["labels_describe_model"]["passed"]
    assert record["checks"]["rows_resemble"]["passed"]
    assert record["labels"]["copies_of_test_rows"] == len(target.test)
    assert record["scored_by"]["detector"] == len(target.test)
    assert record["declared_resources"] == {
        "detector": {"labelled_rows": 180, "what": "a detector fitted on 180 labelled rows"}
    }
    validation = record["validation"]
    assert validation["text_only"]["auc_low"] < 0.5 < validation["model_only"]["auc_low"]
    assert validation["combined"]["auc_low"] > 0.5
    assert 0 <= validation["combined"]["tpr_at_1pct_fpr"] <= 1
    assert auc(result.scores, target.labels) > 0.8


def test_the_test_rows_own_labels_change_nothing(target, run):
    flipped = [replace(file, label=not file.label) for file in target.test[:40]]
    first, second = (run(rows, target.model, None) for rows in (target.test[:40], flipped))
    assert (first.scores == second.scores).all()


def test_probes_that_validate_are_used_though_the_labels_describe_no_memory(
    model_folder, run, no_extra_passes
):
    test = shortcut(range(1000, 1100))
    result = run(test, model_folder, shortcut(range(200)), text=False)
    record, validation = result.record, result.record["validation"]
    assert validation["representation"]["auc"] > 0.75
    assert validation["text_only"]["auc"] > 0.75
    assert "probes" in record["declared_resources"]
    assert "text_classifier" not in record["declared_resources"]
    assert auc(result.scores, [file.label for file in test]) > 0.75


def test_the_label_free_score_keeps_a_share_if_the_labels_are_another_models(
    target, run, no_extra_passes
):
    def marked(files):
        """Labels that a word gives away, and that the model's memory has no part in."""
        sides = [random.Random(file.content).random() < 0.5 for file in files]
        ends = [" copyleft" if side else " liberal" for side in sides]
        rows = zip(files, ends, sides, strict=True)
        return [replace(f, content=f.content + end, label=side) for f, end, side in rows]

    given = marked(target.test[:60]), target.model, marked(target.train[:100])
    result, trusting = (run(*given, max_tokens=64, trust_labels=each) for each in (False, True))
    assert not result.record["checks"]["labels_describe_model"]["passed"]
    share = result.scores - trusting.scores
    assert share.std() == pytest.approx(0.25, abs=0.03)
    assert auc(share, target.labels[:60]) > 0.7


def test_with_a_gpu_the_model_reads_while_the_text_is_fitted(model_folder, run, monkeypatch):
    loaded, load, fit = threading.Event(), preflight.load, fitting.fit_text_only
    monkeypatch.setattr(preflight, "has_gpu", lambda _: True)
    monkeypatch.setattr(preflight, "load", lambda *given: loaded.set() or load(*given))
    monkeypatch.setattr(fitting, "fit_text_only", lambda *given: loaded.wait(60) and fit(*given))
    monkeypatch.setattr(fitting, "make_plan", lambda _: None)
    record = run(shortcut(range(1000, 1030)), model_folder, shortcut(range(100))).record
    assert list(record["declared_resources"]) == ["text_classifier"]


def test_folds_by_clusters_give_no_credit_for_recognising_a_project():
    draw = random.Random(0)
    projects = np.arange(1200) % 24
    texts = [" ".join(f"p{p}w{draw.randrange(30)}" for _ in range(20)) for p in projects]
    features, labels = text_features(texts), projects % 2 == 0
    folds = assign_folds(labels), assign_folds(labels, groups=text.word_clusters(features))
    by_chance, by_clusters = (auc(fit_text(features, labels, f)[1], labels) for f in folds)
    assert by_chance > 0.99
    assert by_clusters < 0.85


def test_a_detector_that_validation_rejects_is_not_declared(
    target, run, monkeypatch, no_extra_passes
):
    sound = fitting.fit_parts

    def useless(*rows, **named):
        fit = sound(*rows, **named)
        noise = np.random.default_rng(0).random(len(fit.labels))
        return replace(fit, out_of_fold={"model_only": noise})

    monkeypatch.setattr(fitting, "fit_parts", useless)
    record = run(target.test[:40], target.model, target.train[:80], trust_labels=True).record
    assert list(record["validation"]["weights"]) == ["label_free"]
    assert (record["declared_resources"], record["scored_by"]["label_free"]) == ({}, 40)


def test_labels_for_other_kinds_of_file_are_not_used(target, run):
    record = run(target.test[:60], target.model, shortcut(range(120))).record
    assert not record["checks"]["rows_resemble"]["passed"]
    assert not record["declared_resources"]
    assert {each["of"] for each in record["passes"]} == {"test"}


def test_without_a_model_the_text_still_ranks(tmp_path, run):
    test = shortcut(range(1000, 1100))
    result = run(test, tmp_path / "absent", shortcut(range(200)))
    assert result.record["outcome"] == "model_failed"
    assert result.record["scored_by"]["text_only"] == len(test)
    assert auc(result.scores, [file.label for file in test]) > 0.75


@pytest.mark.parametrize("train", ["absent.csv", shortcut(range(10)), shortcut(range(0, 99, 2))])
def test_unusable_labels_cost_nothing_but_a_note(model_folder, run, train):
    record = run(shortcut(range(1000, 1005)), model_folder, train).record
    assert (record["outcome"], record["scored_by"]["label_free"]) == ("complete", 5)
    assert any("left out" in note for note in record["notes"])


def test_only_the_extra_pass_that_validates_is_run_on_the_test_rows(model_folder, run, monkeypatch):
    test, train = shortcut(range(1000, 1060)), shortcut(range(120))
    truth, asked = {file.content: file.label for file in test + train}, {}

    def made_up(name):
        def scores(traces, context):
            asked[name] = asked.get(name, 0) + len(traces)
            if name == "gradient_norm":
                raise RuntimeError("no gradients here")
            noise = np.array([random.Random(trace.text).random() for trace in traces])
            return noise + (name == "pac") * np.array([truth[trace.text] for trace in traces])

        return attack(name=name, cost=passes(2))(scores)

    monkeypatch.setattr(
        extra_attacks, "built_in", lambda: {n: made_up(n) for n in extra_attacks.EXTRA_PASSES}
    )
    result = run(test, model_folder, train, trust_labels=True)
    used = {each["name"]: each["used"] for each in result.record["extra_passes"]}
    assert used == {"recall": False, "gradient_norm": False, "pac": True}
    assert (asked["recall"], asked["pac"]) == (120, 180)
    assert result.record["scored_by"]["extra_passes"] == 60
    assert auc(result.scores, [file.label for file in test]) > 0.95


@pytest.mark.parametrize("part", ["entry.labels.fit_parts", "detectors.Detector.score"])
def test_a_fault_in_the_detector_costs_no_row_its_deep_read(target, run, monkeypatch, part):
    monkeypatch.setattr(f"aftertaste.{part}", lambda *_, **__: 1 / 0)
    result = run(target.test[:40], target.model, target.train[:60], trust_labels=True)
    assert (result.record["outcome"], result.record["read"]) == ("complete", {"whole": 40})
    assert "detector" not in result.record["declared_resources"]
    assert any("division by zero" in note for note in result.record["notes"])
    assert auc(result.scores, target.labels[:40]) > 0.7


def test_the_real_extra_passes_are_tried(target, run):
    record = run(target.test[:20], target.model, target.train[:60], trust_labels=True).record
    assert [each.get("rows") for each in record["extra_passes"]] == [60, 60, 60]
