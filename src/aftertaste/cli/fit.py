"""The `aftertaste fit` command."""

from pathlib import Path
from typing import Annotated, Any, cast

from typer import Option, echo

from aftertaste.cli.flags import (
    ATTACK_RESOURCES,
    ATTACKS_SYNTAX,
    MODEL_HELP,
    READING,
    TRACING,
    InputArgument,
    library_options,
    with_flags,
)


@with_flags(ATTACK_RESOURCES, READING, TRACING)
def command(
    inputs: InputArgument,
    output: Annotated[Path, Option("-o", "--output", help="A folder for the detector.")],
    model: Annotated[str | None, Option(metavar="M", help=MODEL_HELP)] = None,
    method: Annotated[str, Option(help="aftertaste, sersem or text.")] = "aftertaste",
    with_text: Annotated[
        bool, Option("--with-text", help="Blend in the text-only classifier.")
    ] = False,
    cost: Annotated[
        float, Option(help="The share of a full forward pass to spend. Below 1, it exits early.")
    ] = 1.0,
    seed: Annotated[int, Option(help="The random seed for the folds and the probes' weights.")] = 0,
    attacks: Annotated[
        list[str] | None, Option(help=f"Attacks to try as features. {ATTACKS_SYNTAX}")
    ] = None,
    parts: Annotated[
        str | None, Option(help="The built-in parts to try, separated by commas.")
    ] = None,
    aim: Annotated[
        str, Option(help="Optimise auc, or the competition's score, half of which is at 1% FPR.")
    ] = "auc",
    group_column: Annotated[
        str | None, Option(help="A column, such as the repository, whose rows share a fold.")
    ] = None,
    **options: Any,
) -> None:
    """Fit a detector on labelled files."""
    from aftertaste.commands.fit import Method, fit

    detector = fit(
        inputs,
        model,
        output,
        method=cast(Method, method),
        with_text=with_text,
        cost=cost,
        seed=seed,
        attacks=attacks or (),
        parts=parts,
        aim=cast(Any, aim),
        group_column=group_column,
        **library_options(options),
    )
    report: Any = detector.report
    echo(f"AUC on {report['validation_rows']:,} held-out rows, with 95% intervals:")
    lines = {
        "detector": "this detector",
        "text_only": "text only",
        "model_only": "model only",
        "combined": "text and model",
        "model_adds": "the model adds to the text",
    }
    for name, title in lines.items():
        if row := report.get(name):
            echo(f"  {title:27}{row['auc']:7.3f}  ({row['auc_low']:.3f} to {row['auc_high']:.3f})")
    if "parts" in report:
        echo(f"Parts: {', '.join(report['parts'])}. Cost: {report['cost']:.0%} of a full pass.")
    included = "includes" if report["includes_text"] else "does not include"
    echo(f"Wrote {output}. It {included} the text-only classifier.")
