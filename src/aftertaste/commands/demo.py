"""The demo: train a small model on part of Python's standard library, and then audit it."""

import ast
import random
import sysconfig
import textwrap
import tokenize
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from typing_extensions import Unpack

from aftertaste._util.arguments import check_numbers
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

_MIN_CHARACTERS = 400
_FUNCTIONS_PER_MODULE = 6
# Folders that some installations lack, or that hold the user's own packages or generated tables.
_SKIPPED_FOLDERS = {
    "site-packages",
    "dist-packages",
    "test",
    "idlelib",
    "tkinter",
    "turtledemo",
    "lib2to3",
}


@dataclass(frozen=True)
class Demo:
    """The result of `demo`: the audit, and its verdicts counted against the truth."""

    audit: Audit
    dose: str
    """A description of the training data and the training settings."""
    truth: dict[str, dict[str, int]]
    """For the "planted" and the "not planted" suspects, how many got each verdict."""


@check_numbers
def demo(
    output: PathLike = "aftertaste-demo",
    *,
    model: ModelLike = "EleutherAI/pythia-70m",
    seed: int = 0,
    **options: Unpack[Options],
) -> Demo:
    """Train a copy of `model` on random standard-library functions, then find them by an audit.

    The model may have been pre-trained on the standard library. That does no harm, because the
    planted functions and the controls are assigned at random. Repeating the call resumes it.
    """
    folder = check_output(output, folder=True)
    notice_unused(
        "the demo makes its own tables",
        split=options.pop("split", None),
        text_column=options.pop("text_columns", None),
        id_column=options.pop("id_column", None),
        label_column=options.pop("label_column", None),
    )
    functions = _sample_functions(seed)
    tokens = options["max_tokens"] = options.get("max_tokens") or TOKENS
    training = options.copy()
    training.update({"cache": None, "batch_tokens": None, "scheduler": None})
    planted = plant(
        [replace(file, label=place < PLANTED) for place, file in enumerate(functions)],
        model,
        folder / "planted",
        dose=DOSE,
        keep_labels=True,
        seed=seed,
        **training,
    )
    # Read the files back, because `plant` truncates each to the tokens that it trains on.
    files = sorted(read(planted.data), key=lambda file: file.sample_id)
    control_ids = {file.sample_id for file in functions[-CONTROLS:]}
    suspects = [file for file in files if file.sample_id not in control_ids]
    controls = [file for file in files if file.sample_id in control_ids]

    # The planted model comes with its own tokenizer, and has no revisions.
    options.update({"tokenizer": None, "revision": None})
    suspect_table = _write_labelled(folder / "suspects.jsonl", suspects)
    control_table = _write_labelled(folder / "controls.jsonl", controls)
    result = audit(suspect_table, planted.model, folder, controls=control_table, **options)
    verdicts = list(zip(suspects, result.table["verdict"].to_pylist(), strict=True))
    truth = {
        name: dict(Counter(verdict for file, verdict in verdicts if file.label == label))
        for name, label in (("planted", True), ("not planted", False))
    }
    members = planted.record["counts"]["members"]
    return Demo(result, f"the first {tokens} tokens of {members} functions, {DOSE}", truth)


def _sample_functions(seed: int) -> list[SourceFile]:
    """Return distinct standard-library functions in random order, a few from each module."""
    library = Path(sysconfig.get_path("stdlib"))
    folders = [
        f for f in library.glob("*") if f.name not in _SKIPPED_FOLDERS and f.name.isidentifier()
    ]
    modules = sorted(path for folder in (library, *folders) for path in folder.glob("*.py"))
    rng, count = random.Random(seed), PLANTED + UNSEEN_SUSPECTS + CONTROLS
    rng.shuffle(modules)
    found: list[SourceFile] = []
    for path in modules:
        functions = list(_long_functions(path, path.relative_to(library).as_posix()))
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


def _long_functions(path: Path, name: str) -> Iterator[SourceFile]:
    """Yield a module's long functions and methods, or nothing if it can't be parsed."""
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
                if len(code) >= _MIN_CHARACTERS:
                    yield SourceFile(f"{name}:{node.lineno} {node.name}", code, "Python")


def _write_labelled(path: Path, files: list[SourceFile]) -> Path:
    columns = dict.fromkeys(["sample_id", "content", "language", "membership"], str)
    rows = (asdict(f) | {"membership": "member" if f.label else "non-member"} for f in files)
    write_table(path, columns, rows)
    return path
