import json

import pytest
from typer.testing import CliRunner

from aftertaste import AftertasteError, Dose, demo
from aftertaste.cli import app
from aftertaste.commands import demo as demonstration


@pytest.fixture
def small(monkeypatch):
    """Shrink the demo, and train for as long as a tiny model needs."""
    dose = Dose(passes=40, learning_rate=1e-2, batch_size=16, warmup_steps=1)
    sizes = {"PLANTED": 16, "UNSEEN_SUSPECTS": 14, "CONTROLS": 100, "TOKENS": 64, "DOSE": dose}
    for name, value in sizes.items():
        monkeypatch.setattr(demonstration, name, value)


def test_the_demo_finds_what_it_planted_and_runs_again(small, model_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    outcome = CliRunner().invoke(app, ["demo", "--model", str(model_folder)])
    assert outcome.exit_code == 0, outcome.exception
    assert "16 functions, 40 passes of AdamW at 0.01" in outcome.stdout
    folder = tmp_path / "aftertaste-demo"
    assert json.loads((folder / "summary.json").read_text())["verdict"] == "seen"
    weights = folder / "planted" / "model" / "model.safetensors"
    trained = weights.stat().st_mtime_ns
    (folder / "report.html").unlink()

    truth = demo(model=str(model_folder)).truth
    assert weights.stat().st_mtime_ns == trained and (folder / "report.html").exists()
    assert truth["planted"]["seen"] >= 14 and truth["not planted"].get("seen", 0) <= 2
    printed = [line.split() for line in outcome.stdout.splitlines()]
    counts = [str(truth["planted"].get(verdict, 0)) for verdict in ("seen", "no evidence")]
    assert ["planted", *counts] in printed


def test_the_standard_library_holds_enough_functions():
    files = demonstration._sample_functions(0)
    assert len({file.sample_id for file in files}) == 560
    assert all(file.content.lstrip().startswith("def ") for file in files)


def test_a_seed_that_is_not_a_number_is_refused(tmp_path):
    with pytest.raises(AftertasteError, match="`seed` must be a number"):
        demo(tmp_path, seed="1")


def test_an_installation_without_source_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("sysconfig.get_path", lambda _: str(tmp_path))
    with pytest.raises(AftertasteError, match="too little of the standard library"):
        demo(tmp_path / "out")
