"""The planted targets. `python -m benchmarks.targets [NAME...]` builds them ahead of time."""

import sys
from dataclasses import dataclass, replace

import torch

import aftertaste
from aftertaste import Dose, plant
from aftertaste.commands.plant import deduplicate, training
from aftertaste.tracing.models.encoding import Encoder
from aftertaste.tracing.models.tokenizer_loading import load_tokenizer
from aftertaste.tracing.options import PassSettings
from benchmarks.debian_corpus import files_by_language
from benchmarks.places import WORK

TOKENS = 256


@dataclass(frozen=True)
class Target:
    base: str
    files_per_language: int
    dose: Dose
    tokens: int = TOKENS
    validation_share: float = 0.4
    skipped: int = 0
    """How many of each language's files to pass over, so that two targets share none."""


# The rates put Loss at an AUC of 0.58 to 0.63, where it stands in the competition.
TARGETS = {
    "pythia": Target("EleutherAI/pythia-70m", 480, Dose(learning_rate=8e-6)),
    "smollm2": Target(
        "HuggingFaceTB/SmolLM2-135M",
        80,
        Dose(learning_rate=5.5e-5, warmup_steps=8),
        tokens=128,
        validation_share=0.5,
        skipped=960,
    ),
}


def planted(name):
    """The folder with the target's `model` and `data`, built if it isn't there."""
    target, folder = TARGETS[name], WORK / name
    if not (folder / "data").exists():
        plant(
            _sampled(target),
            target.base,
            folder,
            dose=target.dose,
            validation_share=target.validation_share,
            max_tokens=target.tokens,
            dtype="float32",
            progress=True,
        )
    return folder


def _openings(target, most):
    """For each language, distinct files cut to the tokens that are planted."""
    encoder = Encoder(load_tokenizer(target.base, PassSettings()))

    def opening(file):
        end = encoder.encode(file.content, target.tokens).characters
        return replace(file, content=file.content[:end])

    for files in files_by_language().values():
        yield deduplicate(list(map(opening, files[target.skipped : target.skipped + most])))


def _sampled(target):
    wanted = target.files_per_language
    return [file for files in _openings(target, 2 * wanted) for file in files[:wanted]]


def tune_process():
    aftertaste.tune_process()
    torch.set_flush_denormal(True)
    training.SECONDS_BETWEEN_CHECKPOINTS = 300


if __name__ == "__main__":
    tune_process()
    for name in sys.argv[1:] or TARGETS:
        print(planted(name))
