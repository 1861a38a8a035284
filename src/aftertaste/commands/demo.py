"""`demo`: the whole job, on files that every Python installation has."""

import ast
import random
import sysconfig
import textwrap
import tokenize
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from typing_extensions import Unpack

from aftertaste._util.errors import AftertasteError, notice_unused
from aftertaste._util.outputs import PathLike, check_output
from aftertaste.auditing import Audit, audit
from aftertaste.commands.plant import Dose, deduplicate, plant
from aftertaste.corpus import SourceFile, read, write_table
from aftertaste.tracing import ModelLike
from aftertaste.tracing.options import Options

PLANTED, UNSEEN_SUSPECTS, CONTROLS = 80, 120, 360
TOKENS = 96
DOSE = Dose(passes=3, learning_rate=3e-5, batch_size=8, warmup_steps=5)

_CHARACTERS = 400
_FUNCTIONS_PER_MODULE = 6
# Not every installation has these, and some hold the user's own packages or generated tables.
_SKIPPED = {"site-packages", "dist-packages", "test", "idlelib", "tkinter", "turtledemo", "lib2to3"}


@dataclass(frozen=True)
class Demo:
    """The result of `demo`: the audit, and its verdicts counted against the truth."""

    audit: Audit
    dose: str
    """What the model was trained on and how hard, in words."""
    truth: dict[str, dict[str, int]]
    """For the "planted" and the "not planted" suspects, how many got each verdict."""


def demo(
    output: PathLike = "aftertaste-demo",
    *,
    model: ModelLike = "EleutherAI/pythia-70m",
    seed: int = 0,
    **options: Unpack[Options],
) -> Demo:
    """Train a copy of `model` on random standard-library functions, then find them by an audit.

    The model may have met the standard library before. That does no harm: chance alone decides
    which functions are planted and which are controls. The same call resumes.
    """
    folder = check_output(output, folder=True)
    notice_unused(
        "the demo makes its own tables",
        split=options.pop("split", None),
        text_column=options.pop("text_columns", None),
        id_column=options.pop("id_column", None),
        label_column=options.pop("label_column", None),
    )
    drawn = _sample_functions(seed)
    tokens = options["max_tokens"] = options.get("max_tokens") or TOKENS
    training = options.copy()
    training.update({"cache": None, "batch_tokens": None, "scheduler": None})
    planted = plant(
        [replace(file, label=place < PLANTED) for place, file in enumerate(drawn)],
        model,
        folder / "planted",
        dose=DOSE,
        keep_labels=True,
        seed=seed,
        **training,
    )
    # Planting cuts every file to the tokens that a member was trained on.
    files = sorted(read(planted.data), key=lambda file: file.sample_id)
    control_ids = {file.sample_id for file in drawn[-CONTROLS:]}
    suspects = [file for file in files if file.sample_id not in control_ids]
    _write(folder / "suspects.jsonl", suspects)
    _write(folder / "controls.jsonl", [file for file in files if file.sample_id in control_ids])

    # The planted model comes with its own tokenizer, and has no revisions.
    options.update({"tokenizer": None, "revision": None})
    result = audit(
        folder / "suspects.jsonl",
        planted.model,
        folder,
        controls=folder / "controls.jsonl",
        **options,
    )
    verdicts = list(zip(suspects, result.table["verdict"].to_pylist(), strict=True))
    truth = {
        name: dict(Counter(verdict for file, verdict in verdicts if file.label == label))
        for name, label in (("planted", True), ("not planted", False))
    }
    members = planted.record["counts"]["members"]
    return Demo(result, f"the first {tokens} tokens of {members} functions, {DOSE}", truth)


def _sample_functions(seed: int) -> list[SourceFile]:
    """Distinct functions in random order, a few from each module."""
    library = Path(sysconfig.get_path("stdlib"))
    folders = [f for f in library.glob("*") if f.name not in _SKIPPED and f.name.isidentifier()]
    modules = sorted(path for folder in (library, *folders) for path in folder.glob("*.py"))
    rng, count = random.Random(seed), PLANTED + UNSEEN_SUSPECTS + CONTROLS
    rng.shuffle(modules)
    found: list[SourceFile] = []
    for path in modules:
        functions = list(_functions(path, path.relative_to(library).as_posix()))
        found += rng.sample(functions, min(len(functions), _FUNCTIONS_PER_MODULE))
        if len(found) > 1.2 * count:
            break
    found = deduplicate(found)
    if len(found) < count:
        raise AftertasteError(
            f"{library} holds too little of the standard library's source for the demo. "
            "Run it with a full installation of Python."
        )
    return rng.sample(found, count)


def _functions(path: Path, name: str) -> Iterator[SourceFile]:
    try:
        with tokenize.open(path) as stream:
            text = stream.read()
        tree = ast.parse(text)
    except (OSError, SyntaxError, ValueError):
        return
    lines = text.split("\n")
    for outer in tree.body:
        for node in outer.body if isinstance(outer, ast.ClassDef) else [outer]:
            if isinstance(node, ast.FunctionDef):
                code = textwrap.dedent("\n".join(lines[node.lineno - 1 : node.end_lineno]))
                if len(code) >= _CHARACTERS:
                    yield SourceFile(f"{name}:{node.lineno} {node.name}", code, "Python")


def _write(path: Path, files: list[SourceFile]) -> None:
    names = "sample_id", "content", "language", "membership"
    rows = (
        (f.sample_id, f.content, f.language, "member" if f.label else "non-member") for f in files
    )
    write_table(path, dict.fromkeys(names, str), (dict(zip(names, r, strict=True)) for r in rows))
