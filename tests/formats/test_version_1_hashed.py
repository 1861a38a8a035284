"""A store and six detectors of format 1, opened through the public functions and real hashes.

`version-1-hashed.zip` reaches every branch of that format: rare tokens, networks, probes, the text,
passes without the head, files of several windows, made-up sequences and gradients. Never make it
again.
"""

import json

import numpy as np
import pytest
from formats import sample_model
from formats.samples import Sample, assert_same

from aftertaste import attack, load_detector, token_statistic, trace
from aftertaste.attacks import built_in, formulas
from aftertaste.detectors import save_detector
from aftertaste.tracing.runtime.engine import Engine

DETECTORS = ["aftertaste", "with-text", "cheap", "sersem", "cheap-sersem", "text"]


@pytest.fixture
def sample(tmp_path, monkeypatch):
    return Sample("version-1-hashed.zip", tmp_path, monkeypatch)


def test_the_store_serves_every_attack_without_a_pass(sample):
    expected = sample.expected["attacks"]
    scores = sample.score(
        attacks=list(expected)[5:],
        reference_model=sample_model.model(1),
        reference_tokenizer=sample.options["tokenizer"],
        frequency_corpus=sample.files,
    )
    assert scores.record["tokens_through_model"] == 0
    assert_same(scores.table.to_pydict(), expected)


@pytest.mark.parametrize("name", DETECTORS)
def test_detectors_give_their_scores_from_the_store_and_from_a_new_pass(sample, name):
    stored, fresh = (
        sample.score(detector=sample.folder / name, **o) for o in ({}, {"cache": False})
    )
    assert stored.record["tokens_through_model"] == 0
    assert_same(stored.table.to_pydict(), sample.expected["detectors"][name])
    assert_same(fresh.table.to_pydict(), sample.expected["detectors"][name], 5e-3)
    assert load_detector(sample.folder / name).report == sample.expected["reports"][name]


@token_statistic
def runner_up(predictions):
    return predictions.log_probs.topk(2).values[:, 1]


@attack(name="label_free/999", needs=[runner_up])
def next_formula(trace):
    return float((trace.log_prob - trace.statistic(runner_up)).mean())


def test_a_new_statistic_and_default_score_move_no_old_detector(sample, monkeypatch):
    monkeypatch.setitem(built_in(), next_formula.name, next_formula)
    monkeypatch.setattr(formulas, "DEFAULT_FORMULA", next_formula.name)
    asked, run = set(), Engine.run
    monkeypatch.setattr(Engine, "run", lambda *a: asked.update(o.name for o in a[2]) or run(*a))

    new, old = sample.score(), sample.score(formula="label_free/1")
    assert asked == {runner_up.stored_name()}
    assert (new.record["formula"], old.record["formula"]) == ("label_free/999", "label_free/1")
    released = sample.expected["attacks"]["membership_score"]
    assert old.table["membership_score"].to_pylist() == pytest.approx(released, abs=1e-5)
    assert not np.allclose(new.table["membership_score"], released, atol=0.1)
    for name in DETECTORS:
        expected = dict(sample.expected["detectors"][name])
        expected.pop("label_free", None)
        scores = sample.score(detector=sample.folder / name)
        assert scores.record["tokens_through_model"] == 0
        assert_same(scores.table.to_pydict(), expected)


def test_an_entry_that_gains_a_statistic_keeps_all_that_it_had(sample):
    def traces(**more):
        rows = trace(sample.files, sample.model, layers=range(4), **sample.options, **more)
        return [row.trace for row in rows]

    def version():
        marker = sample.folder / "store" / "aftertaste-store.json"
        return json.loads(marker.read_text(encoding="utf-8"))["format_version"]

    before = traces()
    assert version() == 1
    traces(statistics=[runner_up])
    assert version() == 2
    np.testing.assert_equal([vars(each) for each in traces()], [vars(each) for each in before])


@pytest.mark.parametrize("name", DETECTORS)
def test_a_detector_saved_again_in_todays_format_is_the_same(sample, name, tmp_path):
    save_detector(load_detector(sample.folder / name), tmp_path / "again")
    scores = sample.score(detector=tmp_path / "again")
    assert_same(scores.table.to_pydict(), sample.expected["detectors"][name])
