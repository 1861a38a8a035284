"""What a competitor brings along: Stage 1's results, own attacks and parts, a second model."""

import json
from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq
import pytest
import tiny
from made_up import shortcut

from aftertaste import AftertasteError, Notice, entry_build, entry_run, fit, load_detector
from aftertaste.entry import extra_attacks, labels
from aftertaste.stats.metrics import auc

pytestmark = [
    pytest.mark.filterwarnings("ignore::aftertaste._util.errors.Notice"),
    pytest.mark.usefixtures("clock", "no_extra_passes"),
]
TRAIN, TEST = shortcut(range(160)), shortcut(range(1000, 1080))
TRUTH = np.array([file.label for file in TEST])
MINE = """
from aftertaste import part

def is_even(trace):
    return float(trace.text.endswith("# even"))

def broken(trace):
    raise ValueError("no good")

@part
def parity(trace):
    return [is_even(trace)]

@part
def broken_part(trace):
    return broken(trace)
"""


@pytest.fixture
def run(tmp_path):
    def run(model, test=TEST, **more):
        more = {"budget_minutes": 600, "cache": False} | more
        return entry_run(test, model, tmp_path / "s.csv", **more)

    return run


@pytest.fixture(scope="module")
def other(tmp_path_factory):
    return tiny.saved(tmp_path_factory.mktemp("other"), "gpt2")


@pytest.fixture(scope="module")
def stage_1(model_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stage_1")
    options = {"train": TRAIN, "save_detector": folder / "detector", "cache": False}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(extra_attacks, "EXTRA_PASSES", ())
        result = entry_run(TEST, model_folder, folder / "s.csv", budget_minutes=600, **options)
    assert result.record["saved"] == ["text_classifier", "label_free", "probes", "evidence"]
    return folder / "detector"


def test_stage_2_needs_no_labels(run, other, stage_1, tmp_path):
    result = run(other, detector=stage_1, signals=tmp_path / "apart.parquet")
    assert auc(result.scores, TRUTH) > 0.75
    assert result.record["declared_resources"]["carried_text_classifier"]["labelled_rows"] == 160
    assert {each["of"] for each in result.record["passes"]} == {"test"}
    apart = pq.read_table(tmp_path / "apart.parquet")
    assert auc(apart["text"].to_numpy(), TRUTH) > 0.75
    assert "representation" not in apart.column_names


def test_carried_probes_read_their_own_model_and_no_other(run, other, model_folder, stage_1):
    result = run(other, detector=stage_1, detector_model=model_folder, text=False)
    assert result.record["model"]["family"] == "gpt2"
    assert str(model_folder) in result.record["declared_resources"]["carried_probes"]["what"]
    assert auc(result.scores, TRUTH) > 0.75
    record = run(other, detector=stage_1, text=False).record
    assert "carried_probes" not in record["declared_resources"]
    assert any("--detector-model" in note for note in record["notes"])


def test_a_carried_text_classifier_is_not_fitted_again(run, other, stage_1):
    record = run(other, TEST[:20], detector=stage_1, train=TRAIN, max_tokens=16).record
    names = [each["name"] for each in record["signals"]]
    assert "text_classifier" not in names
    assert {"carried_text_classifier", "probes", "detector"} <= set(names)


def test_rows_that_stage_1_learned_from_are_not_looked_up(run, stage_1, tmp_path):
    scores = run(tmp_path / "no model", TRAIN, detector=stage_1).scores
    report = json.loads((stage_1.parent / "s.csv.run.json").read_text())["validation"]
    assert auc(scores, [f.label for f in TRAIN]) == pytest.approx(report["text_only"]["auc"])


def test_what_was_learned_on_another_kind_of_file_is_left_out(run, target, stage_1):
    record = run(target.model, target.test[:60], detector=stage_1).record
    assert not record["declared_resources"]
    assert any("don't read like" in note for note in record["notes"])


def test_a_detector_from_fit_is_used_and_a_missing_one_costs_a_note(run, model_folder, tmp_path):
    fit(TRAIN, model_folder, tmp_path / "fitted", cost=0.9, max_tokens=32)
    assert auc(run(model_folder, detector=tmp_path / "fitted").scores, TRUTH) > 0.7
    record = run(model_folder, TEST[:5], detector=tmp_path / "absent").record
    assert record["outcome"] == "complete"
    assert "no detector" in record["notes"][0]


def test_what_an_entry_learned_is_not_taken_for_a_plain_detector(stage_1):
    with pytest.raises(AftertasteError, match="entry run"):
        load_detector(stage_1)


@pytest.mark.parametrize(("good", "bad"), [("is_even", "broken"), ("parity", "broken_part")])
def test_the_competitors_own_code_counts_if_it_helps(
    run, model_folder, tmp_path, monkeypatch, good, bad
):
    def marked(files):
        return [replace(f, content=f.content[-40:] + "# even" * f.label) for f in files]

    (mine := tmp_path / "mine.py").write_text(MINE)
    given = {"attacks": [f"{mine}:{good}", f"{mine}:{bad}"], "text": False}
    # Our own parts would find the mark too.
    monkeypatch.setattr(labels, "_probe_parts", lambda _: [])
    monkeypatch.setattr(labels, "EVIDENCE", labels.NETWORKS)
    saved = tmp_path / "saved"
    result = run(model_folder, marked(TEST), train=marked(TRAIN), save_detector=saved, **given)
    record = result.record
    assert auc(result.scores, TRUTH) > 0.95
    assert good in record["declared_resources"][good]["what"]
    assert next(each for each in record["signals"] if each["name"] == good)["auc_gain"] > 0
    assert bad not in record["declared_resources"]
    assert any("no good" in note for note in record["notes"])
    if good == "is_even":
        record = run(model_folder, marked(TEST), detector=saved, **given).record
        assert "carried_is_even" in [each["name"] for each in record["signals"]]


def test_a_reference_model_is_tried_and_is_never_the_target(run, target, other):
    given = {"test": target.test[:10], "train": target.train[:60], "max_tokens": 32}
    (trial,) = run(target.model, reference_model=other, **given).record["extra_passes"]
    assert (trial["name"], trial["rows"]) == ("reference_ratio", 60)
    (trial,) = run(target.model, reference_model=target.model, **given).record["extra_passes"]
    assert trial["reason"] == "the reference model is the target"


@pytest.mark.parametrize("split", ["test", "labelled"])
def test_the_baselines_are_reported_and_move_no_score(run, target, split):
    test = [replace(f, label=f.label if split == "test" else None) for f in target.test[:60]]
    given = {"test": test, "train": target.train[:120], "max_tokens": 48}
    result = run(target.model, baselines=True, **given)
    found = result.record["baselines"]
    assert (found["of"], found["rows"]) == (split, 60)
    assert {"loss", "min_k", "pac", "calibrated_probs", "sersem"} < set(found["methods"])
    ours = found["methods"]["submitted"]
    assert ours["score"] == pytest.approx((ours["auc"] + ours["novelty"]) / 2)
    if split == "test":
        assert ours["auc"] == pytest.approx(auc(result.scores, target.labels[:60]))
        assert result.scores == pytest.approx(run(target.model, **given).scores)


def test_the_build_refuses_what_the_notebook_could_not_use(stage_1, tmp_path):
    for given, words in [
        ({"attacks": f"{tmp_path}/absent.py:f"}, "no file"),
        ({"attacks": "reference"}, "--reference-model"),
        ({"detector": tmp_path / "absent"}, "no detector"),
        ({"reference_model": "pythia"}, "owner/slug"),
    ]:
        with pytest.raises(AftertasteError, match=words):
            entry_build(tmp_path / "entry", download=False, **given)
    with pytest.warns(Notice, match="--detector-model"):
        entry_build(tmp_path / "entry", download=False, detector=stage_1)
