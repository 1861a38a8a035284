"""The planted targets. `python -m benchmarks.targets [NAME...]` builds them ahead of time."""

import re
import sys
from dataclasses import dataclass, replace

import numpy as np
import torch
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict

import aftertaste
from aftertaste import Dose, plant
from aftertaste.options import PassSettings
from aftertaste.planting import deduplicate
from aftertaste.tracing.encoding import Encoder
from aftertaste.tracing.loading import load_tokenizer
from benchmarks.debian_corpus import files_by_language
from benchmarks.places import WORK

TOKENS = 256
# The paths that lean to the members' source: about half of each language, and a kind of its own.
LEANING = {
    "Go": r"go-1\.19/test/|/cmd/",
    "Java": r"^jdk\.",
    "Python": r"/(django|twisted)/",
    "Ruby": r"/gems/(rubocop|active)",
    "Rust": r"/src/test/",
}
# This puts the text-only classifier near the AUC that SERSEM has in the competition.
SOURCE_BIAS = 0.65


@dataclass(frozen=True)
class Target:
    base: str
    files_per_language: int
    dose: Dose
    dtype: str = "float32"
    shifted: bool = False
    skipped: int = 0
    """How many of each language's files to pass over, so that two targets share none."""


# The rates put Loss at an AUC of 0.58 to 0.63, where it stands in the competition.
TARGETS = {
    "pythia": Target("EleutherAI/pythia-70m", 480, Dose(learning_rate=8e-6)),
    # SmolLM2 was trained in bfloat16. Pythia's logits are too large for it.
    "smollm2": Target(
        "HuggingFaceTB/SmolLM2-135M", 200, Dose(learning_rate=5.5e-5), "bfloat16", skipped=960
    ),
    "shifted": Target("EleutherAI/pythia-70m", 480, Dose(learning_rate=8e-6), shifted=True),
}


def planted(name):
    """The folder with the target's `model` and `data`, built if it isn't there."""
    target, folder = TARGETS[name], WORK / name
    if not (folder / "data").exists():
        files = _shifted(target) if target.shifted else _sampled(target)
        plant(
            files,
            target.base,
            folder,
            dose=target.dose,
            keep_labels=target.shifted,
            max_tokens=TOKENS,
            dtype=target.dtype,
            progress=True,
        )
    return folder


def _openings(target, most):
    """For each language, distinct files cut to the tokens that are planted."""
    encoder = Encoder(load_tokenizer(target.base, PassSettings()))
    for files in files_by_language().values():
        yield deduplicate(
            [
                replace(f, content=f.content[: encoder.encode(f.content, TOKENS).characters])
                for f in files[target.skipped : target.skipped + most]
            ]
        )


def _sampled(target):
    wanted = target.files_per_language
    return [file for files in _openings(target, 2 * wanted) for file in files[:wanted]]


def _shifted(target):
    """Two overlapping sources, of which only a bag of words' mistakes are kept.

    Members come from the first source and non-members from the second. The bag of words is
    weighted and penalised so that it learns the lean from 3,000 files, as a plain one would from
    the competition's many more. One that overfits errs at random, and leaves no shortcut.
    """
    random, kept = np.random.default_rng(1), []
    for files in _openings(target, 3000):
        leaning = np.array([bool(re.search(LEANING[f.language], f.sample_id)) for f in files])
        source = leaning == (random.random(len(files)) < SOURCE_BIAS)
        words = TfidfVectorizer().fit_transform([file.content for file in files])
        classifier = LogisticRegression(max_iter=1000, class_weight="balanced")
        wrong = cross_val_predict(classifier, words, source, cv=5) != source
        for label in (True, False):
            rows = np.flatnonzero(wrong & (source == label))[: target.files_per_language // 2]
            kept += [replace(files[row], label=label) for row in rows]
    return kept


def tune_process():
    aftertaste.tune_process()
    torch.set_flush_denormal(True)


if __name__ == "__main__":
    tune_process()
    for name in sys.argv[1:] or TARGETS:
        print(planted(name))
