"""The `aftertaste plant` command."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option, echo

from aftertaste.cli.flags import (
    LOADING,
    READING,
    InputArgument,
    ModelOption,
    flag_group,
    library_options,
    with_flags,
)
from aftertaste.render import printable

_DOSE = flag_group(
    "Dose",
    passes=(int, 1, "Epochs over the members."),
    learning_rate=(float, 3e-5, "AdamW's learning rate."),
    batch_size=(int, 4, "Windows in a batch."),
    filler=(list[str] | None, None, "Other files, to train on afterwards."),
    max_tokens=(int | None, None, "Truncate files to this. Default: 256."),
)
_SPLITTING = flag_group(
    None,
    validation_share=(float, 0.4, "The share of rows for validation."),
    keep_labels=(bool, False, "Take the members from the input's labels."),
    seed=(int, 0, "The random seed for the members, splits and order."),
)


@with_flags(_DOSE, _SPLITTING, READING, LOADING)
def command(
    inputs: InputArgument,
    model: ModelOption,
    output: Annotated[Path, Option("-o", "--output", help="A folder for the model and the data.")],
    **options: Any,
) -> None:
    """Make ground truth by fine-tuning a model on a random half of the files."""
    from aftertaste.commands.plant import Dose, plant

    dose = Dose(options.pop("passes"), options.pop("learning_rate"), options.pop("batch_size"))
    planted = plant(inputs, model, output, dose=dose, **library_options(options))
    counts = planted.record["counts"]
    echo(
        f"Planted {counts['members']:,} members, and kept back {counts['non_members']:,} "
        f"non-members. Dose: {dose}, then {counts['filler']:,} filler files.\n"
        f"Left out: {counts['duplicate_or_unlabelled']:,} near-duplicate or unlabelled, "
        f"{counts['unusable']:,} unusable.\n"
        f"Wrote {printable(planted.model)} and {printable(planted.data)} "
        f"({counts['train']:,} train and {counts['validation']:,} validation rows)."
    )
