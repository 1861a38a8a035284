from pathlib import Path
from typing import Annotated, Any

from typer import Option, echo

from aftertaste.cli.audit import print_verdict
from aftertaste.cli.flags import LOADING, MODEL_HELP, library_options, shared
from aftertaste.render.display import printable

_SHORT_READS = {
    name: flag for name, flag in LOADING.items() if name not in ("max_tokens", "window")
}


@shared(_SHORT_READS)
def command(
    output: Annotated[
        Path, Option("-o", "--output", help="A folder for the planted model and the report.")
    ] = Path("aftertaste-demo"),
    model: Annotated[str, Option(metavar="M", help=MODEL_HELP)] = "EleutherAI/pythia-70m",
    seed: Annotated[int, Option(help="Decides which functions are planted.")] = 0,
    **options: Any,
) -> None:
    """Plant part of Python's standard library into a small model, then audit it."""
    name = printable(model)
    echo(f"Planting functions from Python's standard library into {name}, then auditing it.")
    from aftertaste.commands.demo import demo

    result = demo(output, model=model, seed=seed, **library_options(options))
    echo(f"\nDose: {result.dose}. That is strong, so that the demo can be small.\n")
    print_verdict(result.audit.summary)
    echo("\nThe verdicts against the truth, which the audit was not told:\n")
    verdicts = sorted({verdict for row in result.truth.values() for verdict in row}, reverse=True)
    echo(" " * 13 + "".join(f"{verdict:>13}" for verdict in verdicts))
    for truth, counts in result.truth.items():
        echo(f"{truth:>13}" + "".join(f"{counts.get(verdict, 0):>13}" for verdict in verdicts))
    echo(f"\nOpen {printable(output / 'report.html')} to see the evidence.")
