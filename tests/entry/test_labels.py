"""What labels are used for, and when they are not."""

import random
from dataclasses import replace

import numpy as np
import pytest
import tiny

from aftertaste import SourceFile, entry_run
from aftertaste.attacks import Attack
from aftertaste.entry import labels as fitting
from aftertaste.entry import stages
from aftertaste.stats.metrics import auc

pytestmark = [
    pytest.mark.filterwarnings("ignore::aftertaste.errors.Notice"),
    pytest.mark.usefixtures("clock"),
]


@pytest.fixture
def run(tmp_path):
    def run(test, model, train, **more):
        path = tmp_path / "s.csv"
        return entry_run(test, model, path, budget_minutes=600, train=train, cache=False, **more)

    return run


def shortcut(seeds):
    """Labels that the text gives away, mostly, and that have nothing to do with any model."""
    files = []
    for seed in seeds:
        member, draw = seed % 2 == 0, random.Random(seed)
        marked = draw.random() < (0.85 if member else 0.15)
        text = "# QZXJ~WVK QZXJ~WVK\n" * marked + tiny.source_text(seed, 3)
        files.append(SourceFile(f"{seed}.py", text, "Python", member))
    return files


def test_labels_of_this_model_give_a_detector_and_results_apart(target, run, no_extra_passes):
    result = run(target.test, target.model, target.train + target.test)
    record = result.record
    assert record["checks"]["labels_describe_model"]["passed"]
    assert record["checks"]["rows_resemble"]["passed"]
    assert record["labels"]["copies_of_test_rows"] == len(target.test)
    assert record["scored_by"]["detector"] == len(target.test)
    assert record["declared_resources"] == {"detector": {"labelled_rows": len(target.train)}}
    validation = record["validation"]
    assert validation["text_only"]["auc_low"] < 0.5 < validation["model_only"]["auc_low"]
    assert validation["combined"]["auc_low"] > 0.5
    assert 0 <= validation["combined"]["tpr_at_1pct_fpr"] <= 1
    assert auc(result.scores, target.labels) > 0.8


def test_the_test_rows_own_labels_change_nothing(target, run):
    flipped = [replace(file, label=not file.label) for file in target.test[:40]]
    first, second = (run(rows, target.model, None) for rows in (target.test[:40], flipped))
    assert (first.scores == second.scores).all()


@pytest.mark.parametrize("text", [True, False])
def test_another_models_labels_carry_only_through_the_text(model_folder, run, text):
    test = shortcut(range(1000, 1100))
    result = run(test, model_folder, shortcut(range(200)), text=text)
    record, labels = result.record, [file.label for file in test]
    assert not record["checks"]["labels_describe_model"]["passed"]
    assert record["validation"]["text_only"]["auc"] > 0.75
    assert record["scored_by"]["label_free"] == len(test)
    assert list(record["declared_resources"]) == ["text_classifier"] * text
    if text:
        assert auc(result.scores, labels) > 0.75
    else:
        assert result.scores == pytest.approx(run(test, model_folder, None).scores, abs=1e-4)


def test_trusted_labels_are_fitted_on_all_the_same(model_folder, run, no_extra_passes):
    test = shortcut(range(1000, 1060))
    result = run(test, model_folder, shortcut(range(120)), trust_labels=True)
    assert result.record["scored_by"]["detector"] == len(test)
    assert set(result.record["declared_resources"]) == {"text_classifier", "detector"}
    assert auc(result.scores, [file.label for file in test]) > 0.7


def test_a_detector_that_validation_rejects_is_not_declared(
    target, run, monkeypatch, no_extra_passes
):
    sound = fitting.fit_stack

    def useless(*rows, **named):
        fit = sound(*rows, **named)
        noise = np.random.default_rng(0).random(len(fit.labels))
        return replace(fit, out_of_fold=fit.out_of_fold | {"model_only": noise, "combined": noise})

    monkeypatch.setattr(fitting, "fit_stack", useless)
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
        def attack(traces, context):
            asked[name] = asked.get(name, 0) + len(traces)
            if name == "gradient_norm":
                raise RuntimeError("no gradients here")
            noise = np.array([random.Random(trace.text).random() for trace in traces])
            return noise + (name == "pac") * np.array([truth[trace.text] for trace in traces])

        return Attack(attack, name)

    monkeypatch.setattr(stages, "built_in", lambda: {n: made_up(n) for n in stages.EXTRA_PASSES})
    result = run(test, model_folder, train, trust_labels=True)
    used = {each["name"]: each["used"] for each in result.record["extra_passes"]}
    assert used == {"recall": False, "gradient_norm": False, "pac": True}
    assert (asked["recall"], asked["pac"]) == (120, 180)
    assert result.record["scored_by"]["extra_passes"] == 60
    assert auc(result.scores, [file.label for file in test]) > 0.95


@pytest.mark.parametrize("part", ["fit_stack", "ModelFit.log_odds"])
def test_a_fault_in_the_detector_costs_no_row_its_deep_read(target, run, monkeypatch, part):
    monkeypatch.setattr(f"aftertaste.entry.labels.{part}", lambda *_, **__: 1 / 0)
    result = run(target.test[:40], target.model, target.train[:60], trust_labels=True)
    assert (result.record["outcome"], result.record["read"]) == ("complete", {"whole": 40})
    assert "detector" not in result.record["declared_resources"]
    assert any("division by zero" in note for note in result.record["notes"])
    assert auc(result.scores, target.labels[:40]) > 0.7


def test_the_real_extra_passes_are_tried(target, run):
    record = run(target.test[:20], target.model, target.train[:60], trust_labels=True).record
    assert [each.get("rows") for each in record["extra_passes"]] == [60, 60, 60]
