from pathlib import Path
from typing import Annotated, Any

from rich.console import Console
from rich.table import Table
from rich.text import Text
from typer import Option

from aftertaste._util.errors import AftertasteError
from aftertaste.cli.flags import (
    ATTACK_RESOURCES,
    ATTACKS_SYNTAX,
    MODEL_HELP,
    READING,
    TRACING,
    InputArgument,
    library_options,
    shared,
)
from aftertaste.render.display import printable

FILES_SHOWN = 5


@shared(ATTACK_RESOURCES, READING, TRACING)
def command(
    inputs: InputArgument,
    output: Annotated[
        Path, Option("-o", "--output", help="A .csv, .tsv, .jsonl, .json or .parquet file.")
    ],
    model: Annotated[
        list[str] | None, Option(metavar="M", help=f"{MODEL_HELP} Repeat it for more columns.")
    ] = None,
    attacks: Annotated[
        list[str] | None, Option(help=f"{ATTACKS_SYNTAX} By default, those that cost nothing.")
    ] = None,
    detector: Annotated[
        list[Path] | None, Option(help="A folder from `fit`. Repeat it for more columns.")
    ] = None,
    formula: Annotated[
        str | None, Option(help="The label-free score, by name, such as label_free/1.")
    ] = None,
    **options: Any,
) -> None:
    """Score files against a model. Higher means more likely trained on."""
    from aftertaste.commands.score.run import score

    scores = score(
        inputs,
        model,
        output,
        attacks=attacks or None,
        detector=detector,
        formula=formula,
        **library_options(options),
    )
    _summarise(scores.table, scores.record, output)


def _summarise(table: Any, record: dict[str, Any], output: Path) -> None:
    console = Console(highlight=False, markup=False, soft_wrap=True)
    shown = table.select(["sample_id", "membership_score"]).drop_null()
    if not len(shown):
        raise AftertasteError(
            f"No file could be scored ({', '.join(list(record['statuses'])[:3])}). "
            f"The status column in {output} has each reason."
        )
    console.print(f"Scored {len(shown):,} of {len(table):,} files in {record['seconds']:.1f} s.")
    for model in record["models"].values():
        console.print(f"Model: {printable(model['name'])}, {model['dtype']} on {model['device']}.")
    if record["models"]:
        console.print(
            f"{record['tokens']:,} tokens read; {record['tokens_through_model']:,} run anew."
        )
    for status, count in sorted(record["statuses"].items(), key=lambda item: -item[1])[:10]:
        if status == "truncated":
            console.print(f"  {count:,} cut at --max-tokens {record['settings']['max_tokens']}")
        elif status != "ok":
            console.print(f"  {count:,} not scored: {printable(status)}")
    top = Table("Highest scores", "membership_score", box=None, padding=(0, 2, 0, 0))
    top.columns[0].overflow = "fold"
    for row in shown.sort_by([("membership_score", "descending")])[:FILES_SHOWN].to_pylist():
        top.add_row(Text(printable(row["sample_id"])), f"{row['membership_score']:.3f}")
    console.print(top, soft_wrap=False)
    console.print("A score ranks files. For verdicts with an error rate, use `aftertaste audit`.")
    console.print(f"Wrote {output} and {output}.run.json.")
