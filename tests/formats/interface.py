"""Everything that a program can lean on, as a flat list of facts: names, arguments, flags, columns.

`python tests/formats/interface.py` prints them. A release keeps that output beside this file.
"""

import dataclasses
import inspect
import json
import tempfile
import warnings
from pathlib import Path

import tiny
import typer

import aftertaste
from aftertaste import Dose, SourceFile, cli
from aftertaste.tracing.options import Options


def facts(folder):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return sorted({*_names(), *_flags(typer.main.get_command(cli.app)), *_results(folder)})


def _names():
    yield from (f"option {name}" for name in Options.__annotations__)
    yield from (f"name attacks.{name}" for name in aftertaste.attacks.__all__)
    for name, attack in aftertaste.attacks.built_in().items():
        yield f"attack {name}"
        yield from (f"attack {name}:{key} = {value!r}" for key, value in attack.parameters.items())
    for name in aftertaste.__all__:
        value = getattr(aftertaste, name)
        yield f"name {name}"
        if inspect.isfunction(value) or dataclasses.is_dataclass(value):
            yield from _arguments(name, value)


def _arguments(name, function):
    for place, argument in enumerate(inspect.signature(function).parameters.values()):
        fact = f"argument {name}({argument.name})"
        yield fact
        if argument.kind is argument.POSITIONAL_OR_KEYWORD:
            yield f"{fact} at {place}"
        if inspect.isfunction(argument.default):
            yield f"{fact} = {argument.default.__name__}"
        elif argument.default is not argument.empty:
            yield f"{fact} = {argument.default!r}"


def _flags(command, path="aftertaste"):
    yield f"command {path}"
    for flag in command.params:
        for spelling in [*flag.opts, *flag.secondary_opts]:
            fact = f"flag {path} {spelling if spelling.startswith('-') else 'ARGUMENT'}"
            yield fact
            if not flag.required:
                yield f"{fact} is optional"
            if flag.default is not None:
                yield f"{fact} = {flag.default}"
            if flag.multiple:
                yield f"{fact} repeats"
    for name, inner in getattr(command, "commands", {}).items():
        yield from _flags(inner, f"{path} {name}")


def _results(folder):
    files = [SourceFile(f"{n}.py", tiny.source_text(n, 2), "Python") for n in range(240)]
    base = tiny.saved(folder / "base")
    planted = aftertaste.plant(files, base, folder / "planted", dose=Dose(), max_tokens=24)
    model, data, short = planted.model, planted.data, {"max_tokens": 24}
    detectors = [
        aftertaste.fit(data, model, split="train", method=method, **short)
        for method in ("aftertaste", "sersem", "text")
    ]
    scores = aftertaste.score(data, model, split="validation", detector=detectors, **short)
    evaluation = aftertaste.evaluate(scores, data)
    audit = aftertaste.audit(files[:40], model, folder / "audit", controls=files[40:], **short)
    submission = aftertaste.entry_run(files[:8], model, folder / "s.csv", budget_minutes=5, **short)
    traced = next(aftertaste.trace(files[:1], model, **short))
    objects = {
        "Scores": scores,
        "Evaluation": evaluation,
        "Measures": evaluation.attacks["loss"],
        "RowCounts": evaluation.rows,
        "Audit": audit,
        "Planted": planted,
        "Submission": submission,
        "Traced": traced,
        "Trace": traced.trace,
    }
    for name, value in objects.items():
        yield from (f"attribute {name}.{each}" for each in dir(value) if each[0] != "_")
    shared = set.intersection(*(set(dir(detector)) for detector in detectors))
    yield from (f"attribute Detector.{each}" for each in shared if each[0] != "_")
    for name, table in (("scores", scores.table), ("audit", audit.table)):
        yield from (f"column {name} {field.name}: {field.type}" for field in table.schema)
    yield from (f"file audit/{path.name}" for path in (folder / "audit").iterdir())
    records = {
        "score": scores.record,
        "evaluate": evaluation.to_dict(),
        "audit": audit.summary,
        "plant": planted.record,
        "entry": submission.record,
    } | {f"fit {detector.method}": detector.report for detector in detectors}
    for name, record in records.items():
        yield from _keys(f"key {name} ", record)


def _keys(path, record):
    for key, value in record.items():
        yield f"{path}{key}"
        # These are keyed by what a run happened to meet.
        if isinstance(value, dict) and key not in ("statuses", "read", "timings"):
            yield from _keys(f"{path}{key}.", value)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(json.dumps(facts(Path(scratch)), indent=0))
