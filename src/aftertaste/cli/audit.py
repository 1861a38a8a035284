from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Exit, Option, echo

from aftertaste.cli.flags import (
    READING,
    TRACING,
    InputArgument,
    ModelOption,
    library_options,
    shared,
)
from aftertaste.display import printable

if TYPE_CHECKING:
    from aftertaste.auditing import Summary

# 1 is an error, and 2 a mistake in the flags.
EXIT_SEEN, EXIT_CONFOUNDED = 3, 4
CUES_SHOWN = 5


def _control_flag(name: str, text: str) -> Any:
    return Option(f"--{name}", help=text, rich_help_panel="Controls")


@shared(READING, TRACING)
def command(
    inputs: InputArgument,
    model: ModelOption,
    output: Annotated[
        Path, Option("-o", "--output", help="A folder for the verdicts and the report.")
    ],
    level: Annotated[float, Option(help="The error rate to keep to.")] = 0.05,
    fail_on_contamination: Annotated[
        bool,
        Option(
            "--fail-on-contamination",
            help="Exit with 3 if the verdict is seen, or 4 if it would be but is confounded.",
        ),
    ] = False,
    controls: Annotated[
        list[str] | None,
        _control_flag("controls", "Files that the model can't have seen. Repeat it for more."),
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

    summary = audit(
        inputs,
        model,
        output,
        controls=controls or None,
        cutoff=cutoff,
        level=level,
        control_split=control_split,
        control_text_columns=control_text_columns or None,
        control_id_column=control_id_column,
        control_language=control_language,
        **library_options(options),
    ).summary
    print_verdict(summary)
    echo(f"\nWrote verdicts.csv, summary.json and report.html to {printable(output)}.")
    if fail_on_contamination and summary["suspects_stand_out"]:
        raise Exit(EXIT_CONFOUNDED if summary["verdict"] == "confounded" else EXIT_SEEN)


def print_verdict(summary: "Summary") -> None:
    echo("\n".join([summary["headline"], *summary["explanation"]]))
    if summary["cues"]:
        echo("\nSuspects  Controls  Cue")
    for cue in summary["cues"][:CUES_SHOWN]:
        echo(f"{cue['suspects']:8.0%}  {cue['controls']:8.0%}  {printable(cue['cue'])}")
    if summary["notes"]:
        echo("\n" + "\n".join(f"- {printable(note)}" for note in summary["notes"]))
