"""The `aftertaste plant` command."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option, echo

from aftertaste.cli.flags import (
    LOADING,
    READING,
    InputArgument,
    ModelOption,
    library_options,
    with_flags,
)
from aftertaste.render import printable

_DOSE = "Dose"


@with_flags(READING, LOADING)
def command(
    inputs: InputArgument,
    model: ModelOption,
    output: Annotated[Path, Option("-o", "--output", help="A folder for the model and the data.")],
    passes: Annotated[int, Option(help="Epochs over the members.", rich_help_panel=_DOSE)] = 1,
    learning_rate: Annotated[
        float, Option(help="AdamW's learning rate.", rich_help_panel=_DOSE)
    ] = 3e-5,
    batch_size: Annotated[int, Option(help="Windows in a batch.", rich_help_panel=_DOSE)] = 4,
    filler: Annotated[
        list[str] | None, Option(help="Other files, to train on afterwards.", rich_help_panel=_DOSE)
    ] = None,
    max_tokens: Annotated[
        int | None, Option(help="Truncate files to this. Default: 256.", rich_help_panel=_DOSE)
    ] = None,
    validation_share: Annotated[float, Option(help="The share of rows for validation.")] = 0.4,
    keep_labels: Annotated[
        bool, Option("--keep-labels", help="Take the members from the input's labels.")
    ] = False,
    seed: Annotated[int, Option(help="The random seed for the members, splits and order.")] = 0,
    **options: Any,
) -> None:
    """Make ground truth by fine-tuning a model on a random half of the files."""
    from aftertaste.commands.plant import Dose, plant

    dose = Dose(passes, learning_rate, batch_size)
    planted = plant(
        inputs,
        model,
        output,
        dose=dose,
        filler=filler or None,
        validation_share=validation_share,
        keep_labels=keep_labels,
        seed=seed,
        **library_options(options | {"max_tokens": max_tokens}),
    )
    counts = planted.record["counts"]
    echo(
        f"Planted {counts['members']:,} members, and kept back {counts['non_members']:,} "
        f"non-members. Dose: {dose}, then {counts['filler']:,} filler files.\n"
        f"Left out: {counts['duplicate_or_unlabelled']:,} near-duplicate or unlabelled, "
        f"{counts['unusable']:,} unusable.\n"
        f"Wrote {printable(planted.model)} and {printable(planted.data)} "
        f"({counts['train']:,} train and {counts['validation']:,} validation rows)."
    )
