"""`aftertaste entry run` and `aftertaste entry build`."""

import os
import sys
import time
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer
from typer import Option

from aftertaste.cli.flags import (
    ATTACKS_SYNTAX,
    READING,
    TRACING,
    ModelOption,
    library_options,
    shared,
)

app = typer.Typer(help="Build and run a Poisoned Chalice entry for Kaggle.", no_args_is_help=True)

_RESULTS = ("text_only", "representation", "label_free", "memory", "model_only", "combined")
_KAGGLE_NAME = "data set (owner/slug) or model (owner/model/framework/variation/version)"
AttacksOption = Annotated[
    list[str] | None, Option(help=f"Attacks and parts to try as signals. {ATTACKS_SYNTAX}")
]
DetectorOption = Annotated[
    Path | None, Option(metavar="DIR", help="What --save-detector or `fit` wrote.")
]
_OUTCOMES = {
    "complete": "Done",
    "out_of_time": "Out of time before every row was read",
    "cut_off": "Cut off by the budget",
    "model_failed": "The model failed",
    "failed": "The run failed",
}


@app.command()
@shared(READING, TRACING)
def run(
    model: ModelOption,
    test: Annotated[list[str], Option(metavar="INPUT", help="The rows to score. Repeatable.")],
    budget_minutes: Annotated[float, Option(help="Wall-clock time for everything.")],
    output: Annotated[Path, Option("-o", "--output", help="The submission, such as a .csv file.")],
    train: Annotated[
        list[str] | None, Option(metavar="INPUT", help="Labelled rows. Repeatable.")
    ] = None,
    train_split: Annotated[str | None, Option(help="As --split, for --train.")] = None,
    text: Annotated[bool, Option(help="Let the text-only classifier count.")] = True,
    trust_labels: Annotated[
        bool, Option("--trust-labels", help="Use the labels even if they fail the checks.")
    ] = False,
    columns: Annotated[
        str, Option(help="The submission's two column names.")
    ] = "sample_id,membership_score",
    started_at: Annotated[
        float | None, Option(help="The Unix time from which the budget counts. By default, now.")
    ] = None,
    sample_submission: Annotated[
        Path | None, Option(help="A table with the ids and column names to write.")
    ] = None,
    attacks: AttacksOption = None,
    reference_model: Annotated[
        str | None, Option(metavar="M", help="A second model, to compare the target with.")
    ] = None,
    detector: DetectorOption = None,
    detector_model: Annotated[
        str | None, Option(metavar="M", help="The model that its probes read, if not the target.")
    ] = None,
    save_detector: Annotated[
        Path | None, Option(metavar="DIR", help="A folder for what this run learns.")
    ] = None,
    signals: Annotated[
        Path | None, Option(help="A table for the text, representation and memory scores apart.")
    ] = None,
    baselines: Annotated[
        bool, Option("--baselines", help="Spend spare time on the first edition's methods.")
    ] = False,
    **options: Any,
) -> None:
    """Score every row within a time budget, whatever the model turns out to be."""
    started_at = time.time() if started_at is None else started_at
    from aftertaste.entry import entry_run

    try:
        record = entry_run(
            test,
            model,
            output,
            budget_minutes=budget_minutes,
            train=train or None,
            train_split=train_split,
            text=text,
            trust_labels=trust_labels,
            columns=[name.strip() for name in columns.split(",")],
            started_at=started_at,
            sample_submission=sample_submission,
            attacks=attacks or (),
            reference_model=reference_model,
            detector=detector,
            detector_model=detector_model,
            save_detector=save_detector,
            signals=signals,
            baselines=baselines,
            **library_options(options),
        ).record
    except KeyboardInterrupt:
        _exit_at_once(130)
    _summarise(record, output)
    if record["outcome"] == "cut_off":
        _exit_at_once(0)


def _exit_at_once(status: int) -> NoReturn:
    """An ordinary exit would wait for the step that is still running, or abort in it."""
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)


@app.command()
def build(
    output: Annotated[Path, Option("-o", "--output", help="A folder for the entry.")],
    user: Annotated[str | None, Option(help="Your Kaggle name.")] = None,
    attach: Annotated[
        list[str] | None, Option(help=f"A Kaggle {_KAGGLE_NAME}. Repeatable.")
    ] = None,
    download: Annotated[bool, Option(help="Fetch the parsers' wheels with pip.")] = True,
    attacks: AttacksOption = None,
    detector: DetectorOption = None,
    detector_model: Annotated[
        str | None, Option(help="The model that its probes read, named as in --attach.")
    ] = None,
    reference_model: Annotated[
        str | None, Option(help="A second model, named as in --attach.")
    ] = None,
) -> None:
    """Write an offline Kaggle notebook, its metadata, and a data set of wheels and your files."""
    from aftertaste.entry.kaggle.build import NO_USER, entry_build

    notebook = entry_build(
        output,
        user=user,
        attach=attach or (),
        download=download,
        attacks=attacks or (),
        detector=detector,
        detector_model=detector_model,
        reference_model=reference_model,
    )
    typer.echo(f"Wrote {notebook}. Set BUDGET_MINUTES in its settings cell, then:")
    typer.echo(f"  kaggle datasets create -p {output / 'dataset'}")
    typer.echo(f"  kaggle kernels push -p {output}")
    typer.echo("The data set is private. The rules want it public by the deadline, on its page.")
    if user is None:
        typer.echo(f"The metadata says {NO_USER}. Build again with --user before you upload.")


def _summarise(record: dict[str, Any], output: Path) -> None:
    typer.echo(
        f"{_OUTCOMES[record['outcome']]}: {record['rows']:,} rows in {record['seconds']:,.1f} s "
        f"of {record['budget_seconds']:,.0f}."
    )
    sources = (f"{count:,} {name}" for name, count in record["scored_by"].items() if count)
    typer.echo(f"Scores by source: {', '.join(sources)}.")
    declared = (each["what"] for each in record["declared_resources"].values())
    typer.echo(f"Declared resources: {'; '.join(declared) or 'none beside the model'}.")
    if validation := record["validation"]:
        typer.echo(f"Held out, on {validation['rows']:,} labelled rows:")
        for name in (name for name in _RESULTS if name in validation):
            typer.echo(
                "  {0:<16}  AUC {auc:.3f} ({auc_low:.3f} to {auc_high:.3f})  "
                "TPR at 1% FPR {tpr_at_1pct_fpr:.3f}".format(name, **validation[name])
            )
    if baselines := record.get("baselines"):
        typer.echo(f"On {baselines['rows']:,} {baselines['of']} rows, with our reading of novelty:")
        for name, found in baselines["methods"].items():
            line = "  {0:<16}  AUC {auc:.3f}  novelty {novelty:.3f}  score {score:.3f}"
            typer.echo(line.format(name, **found))
    typer.echo(f"Wrote {output} and {output}.run.json.")
