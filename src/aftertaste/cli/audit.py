"""The `audit` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Exit, Option, echo

from aftertaste.cli.flags import (
    MODEL_HELP,
    READING,
    TRACING,
    InputArgument,
    library_options,
    with_flags,
)
from aftertaste.cli.printing import print_table
from aftertaste.render import printable

if TYPE_CHECKING:
    from aftertaste.auditing import Summary

# Exit code 1 means an error, and 2 a mistake in the flags.
EXIT_SEEN, EXIT_CONFOUNDED = 3, 4
CUES_SHOWN = 5


def _control_flag(name: str, text: str) -> Any:
    return Option(f"--{name}", help=text, rich_help_panel="Controls")


def _benchmark_flag(name: str, text: str) -> Any:
    return Option(f"--{name}", help=text, rich_help_panel="Benchmarks")


@with_flags(READING, TRACING)
def command(
    inputs: InputArgument,
    model: Annotated[
        list[str], Option(metavar="M", help=f"{MODEL_HELP} Repeat it for a table of models.")
    ],
    output: Annotated[
        Path, Option("-o", "--output", help="A folder for the verdicts and the report.")
    ],
    level: Annotated[
        float, Option(help="The false-discovery rate, and the set tests' error rate.")
    ] = 0.05,
    fail_on_contamination: Annotated[
        bool,
        Option(
            "--fail-on-contamination",
            help="Exit with 3 if the verdict is seen, or 4 if it would be but is confounded.",
        ),
    ] = False,
    unit: Annotated[
        str | None,
        Option(
            metavar="file|function",
            help="What gets a verdict. By default files, or functions if controls are few or none.",
        ),
    ] = None,
    reference_model: Annotated[
        str | None,
        Option(
            metavar="M", help="A model that saw none of the code, or @base for an adapter's base."
        ),
    ] = None,
    prompt_column: Annotated[
        str | None, _benchmark_flag("prompt-column", "The text is scored given this column.")
    ] = None,
    chat_template: Annotated[
        bool, _benchmark_flag("chat-template", "Give the prompt as the user's turn of a chat.")
    ] = False,
    results: Annotated[
        list[Path] | None,
        _benchmark_flag(
            "results", "Each task's outcome, for each --model in turn; then those of other models."
        ),
    ] = None,
    controls: Annotated[
        list[str] | None,
        _control_flag(
            "controls", "Code that the model can't have seen, or a later release. Repeatable."
        ),
    ] = None,
    cutoff: Annotated[
        str | None,
        _control_flag("cutoff", "A date. INPUT's files first committed to git later are controls."),
    ] = None,
    control_split: Annotated[
        str | None, _control_flag("control-split", "By default --split, if they have it.")
    ] = None,
    control_text_columns: Annotated[
        list[str] | None,
        _control_flag("control-text-column", "By default --text-column, if they have it."),
    ] = None,
    control_id_column: Annotated[
        str | None, _control_flag("control-id-column", "By default --id-column, if they have it.")
    ] = None,
    control_language: Annotated[
        str | None, _control_flag("control-language", "By default their own, else the suspects'.")
    ] = None,
    **options: Any,
) -> None:
    """Which of these files did the model see? Verdicts with a controlled error rate."""
    from aftertaste.auditing import audit
    from aftertaste.auditing.report.explanation import models_table

    summary = audit(
        inputs,
        model,
        output,
        controls=controls or None,
        cutoff=cutoff,
        level=level,
        unit=unit,
        reference_model=reference_model,
        prompt_column=prompt_column,
        chat_template=chat_template,
        results=results or None,
        control_split=control_split,
        control_text_columns=control_text_columns or None,
        control_id_column=control_id_column,
        control_language=control_language,
        **library_options(options),
    ).summary
    if "models" in summary:
        print_table(models_table(summary["models"]))
    else:
        print_verdict(summary)
    echo(f"\nWrote verdicts.csv, summary.json and report.html to {printable(output)}.")
    if fail_on_contamination and summary["suspects_stand_out"]:
        raise Exit(EXIT_CONFOUNDED if summary["verdict"] == "confounded" else EXIT_SEEN)


def print_verdict(summary: "Summary") -> None:
    """Print one model's verdict, with its explanation, tables and notes."""
    from aftertaste.auditing.report.explanation import cues_table, pass_rate_table

    echo("\n".join([summary["headline"], *summary["explanation"]]))
    if "pass_at_1" in summary:
        echo()
        print_table(pass_rate_table(summary["pass_at_1"]))
    if summary["cues"]:
        echo()
        print_table(cues_table(summary["cues"][:CUES_SHOWN], summary["unit"]))
    if summary["notes"]:
        echo("\n" + "\n".join(f"- {printable(note)}" for note in summary["notes"]))
