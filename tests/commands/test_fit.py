import json
from dataclasses import replace

import numpy as np
import pytest
import tiny

from aftertaste import AftertasteError, Notice, evaluate, fit, load_detector, score
from aftertaste.corpus import ReadSettings, read
from aftertaste.tracing.runtime import workers


@pytest.fixture(scope="module")
def training(memorised):
    return list(read(memorised.data, ReadSettings("train")))


@pytest.fixture(scope="module")
def saved(memorised, training, tmp_path_factory):
    folder = tmp_path_factory.mktemp("detector")
    fit(training, memorised.model, folder, max_tokens=40)
    return folder


@pytest.mark.parametrize("method", ["aftertaste", "sersem", "text"])
def test_a_saved_detector_scores_as_it_did(memorised, training, method, tmp_path):
    model = None if method == "text" else memorised.model
    detector = fit(training, model, tmp_path / "detector", method=method)
    assert {path.name for path in (tmp_path / "detector").iterdir()} == {
        "detector.json",
        "weights.safetensors",
    }
    before, after = (
        score(memorised.data, model, detector=d) for d in (detector, tmp_path / "detector")
    )
    assert before.table == after.table
    assert after.table["membership_score"] == after.table[detector.columns[0]]
    if method == "sersem":
        assert {"sersem", "sersem_probes", "sersem_logit"} <= set(after.table.column_names)


def test_fitted_rows_are_marked_and_evaluate_says_so(memorised, training, saved):
    scores = score(memorised.data, memorised.model, detector=saved)
    marked = {row["sample_id"] for row in scores.table.to_pylist() if row["fitted_on"]}
    assert marked == {file.sample_id for file in training}
    assert max(scores.table["tokens"].to_pylist()) == 40
    with pytest.warns(Notice) as notes:
        result = evaluate(scores, memorised.data).to_dict()
    assert any("fitted" in str(note.message) for note in notes)
    assert result["attacks"]["membership_score"]["auc"] > 0.9


def test_a_detector_belongs_to_its_weights_in_any_precision(
    memorised, model_folder, training, saved
):
    with pytest.raises(AftertasteError, match="fitted on other weights"):
        score(training, model_folder, detector=saved)
    loaded = type(tiny.model()).from_pretrained(memorised.model)
    exact = score(training, loaded, detector=saved).table["membership_score"]
    narrow = score(training, memorised.model, detector=saved, dtype="bfloat16").table
    assert np.corrcoef(exact, narrow["membership_score"])[0, 1] > 0.99


@pytest.mark.parametrize("method", ["aftertaste", "sersem"])
def test_a_cheap_detector_stops_early(memorised, training, method, monkeypatch):
    detector = fit(training, memorised.model, method=method, cost=0.5)
    assert detector.needs.layers == (0, 1) and not detector.needs.head
    assert 0.3 < detector.report["cost"] <= 0.5
    asked, submit = set(), workers.LocalWorkers.submit
    monkeypatch.setattr(workers.LocalWorkers, "submit", lambda *a: asked.add(a[3]) or submit(*a))
    table = score(training, memorised.model, detector=detector, cache=False).table
    assert asked == {detector.needs.outputs(3)}
    assert table["membership_score"].null_count == 0 and "loss" not in table.column_names
    with pytest.raises(AftertasteError, match="Raise --cost"):
        fit(training, memorised.model, method=method, cost=0.01)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda files: files[:12], "Too few labels"),
        (lambda files: [replace(f, label=True) for f in files], "Every labelled row is a member"),
        (lambda files: [replace(f, label=None) for f in files], "No usable row has a label"),
    ],
)
def test_poor_labels_are_refused_before_the_model_loads(training, change, message):
    with pytest.raises(AftertasteError, match=message):
        fit(change(training), "/no/such/model")


def test_a_folder_with_other_files_is_not_overwritten(training, tmp_path):
    (tmp_path / "thesis.tex").write_text("years of work")
    with pytest.raises(AftertasteError, match="holds other files"):
        fit(training, output=tmp_path, method="text")


def test_absent_damaged_and_newer_detectors_are_refused(saved, tmp_path):
    with pytest.raises(AftertasteError, match="no detector at"):
        load_detector(tmp_path)
    description = json.loads((saved / "detector.json").read_text())
    (tmp_path / "detector.json").write_text(json.dumps(description))
    (tmp_path / "weights.safetensors").write_bytes(
        (saved / "weights.safetensors").read_bytes()[:-1] + b"?"
    )
    with pytest.raises(AftertasteError, match="damaged"):
        load_detector(tmp_path)
    (tmp_path / "detector.json").write_text(json.dumps(description | {"format_version": 99}))
    with pytest.raises(AftertasteError, match=r"has format 99.*Upgrade"):
        load_detector(tmp_path)


def test_two_detectors_of_one_method_get_a_column_each(memorised, training, saved):
    other = fit(training, memorised.model, max_tokens=40, seed=1, parts="label_free")
    table = score(training, memorised.model, detector=[saved, other]).table
    for column, detector in (("fitted", saved), ("fitted_2", other)):
        assert table[column] == score(training, memorised.model, detector=detector).table["fitted"]
    assert table["fitted"] != table["fitted_2"]
