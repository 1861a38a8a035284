"""A store and six detectors of format 1, opened through the public functions and real hashes.

`version-1-hashed.zip` reaches every branch of that format: rare tokens, networks, probes, the text,
passes without the head, files of several windows, made-up sequences and gradients. Never make it
again.
"""

import ast
import json
import zipfile
from pathlib import Path

import pytest
from formats import sample_model

from aftertaste import SourceFile, load_detector, score

DETECTORS = ["aftertaste", "with-text", "cheap", "sersem", "cheap-sersem", "text"]


class Sample:
    def __init__(self, folder, monkeypatch):
        zipfile.ZipFile(Path(__file__).with_name("version-1-hashed.zip")).extractall(folder)
        self.folder = folder
        self.expected = json.loads((folder / "expected.json").read_text(encoding="utf-8"))
        self.files = [SourceFile(**file) for file in self.expected["files"]]
        self.model, tokenizer = sample_model.model(), sample_model.tokenizer()
        self.options = {"tokenizer": tokenizer, "max_tokens": 48, "window": 32}
        self.options["cache"] = folder / "store"
        # A release of transformers may describe the same model in other words.
        config = self.expected["config"]
        monkeypatch.setattr(type(self.model.config), "to_dict", lambda _: ast.literal_eval(config))

    def score(self, **options):
        return score(self.files, self.model, **self.options | options)


@pytest.fixture
def sample(tmp_path, monkeypatch):
    return Sample(tmp_path, monkeypatch)


def assert_same(found, expected, tolerance=1e-5):
    for name, values in expected.items():
        if isinstance(values[0], float):
            # Builds of zlib differ by a byte or two.
            values = pytest.approx(values, rel=0.1 if name == "zlib" else tolerance, abs=tolerance)
        assert found[name] == values, name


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
