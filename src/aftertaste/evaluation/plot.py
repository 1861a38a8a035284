"""ROC curves, with a log-scale panel: a linear one hides the low rates where a verdict counts."""

from pathlib import Path

import numpy as np

from aftertaste.errors import AftertasteError
from aftertaste.evaluation.matching import Matched, counted
from aftertaste.evaluation.result import Evaluation
from aftertaste.outputs import PathLike, check_output, whole_file
from aftertaste.stats.metrics import LOW_FPR, roc_curve

_FORMATS = (".png", ".svg", ".pdf", ".jpg", ".jpeg")
_DASHES = ("-", "--", ":", "-.")


def check_plot_path(path: PathLike) -> Path:
    if Path(path).suffix.lower() not in _FORMATS:
        raise AftertasteError(f"Can't draw to {path}. End its name in .png, .svg, .pdf or .jpg.")
    return check_output(path)


def plot_roc(matched: Matched, evaluation: Evaluation, path: Path) -> None:
    # Without pyplot no display is needed, and the caller's own figures are left alone.
    from matplotlib.figure import Figure

    counts = evaluation.rows
    least_fpr = min(1 / counts.non_members, LOW_FPR / 2)
    least_tpr = min(1 / counts.members, LOW_FPR / 2)
    figure = Figure(figsize=(13, max(5, 0.25 * len(matched.scores))), layout="constrained")
    linear, logarithmic = figure.subplots(1, 2)
    lines, captions = [], []
    ranked = sorted(evaluation.attacks.items(), key=lambda item: -item[1].auc)
    for number, (name, measures) in enumerate(ranked):
        fpr, tpr = roc_curve(matched.scores[name], matched.labels)
        style = {"color": f"C{number % 10}", "linestyle": _DASHES[number // 10 % len(_DASHES)]}
        lines += linear.plot(fpr, tpr, **style)
        # Steps, so that the height at 1% is the table's TPR even where scores tie.
        logarithmic.step(fpr.clip(least_fpr / 10), tpr.clip(least_tpr / 10), where="post", **style)
        plain = name[:40].replace("$", r"\$")
        captions.append(f"{plain}: {measures.auc:.3f}, {measures.tpr_at_1pct_fpr:.3f}")

    chance = np.array([min(least_fpr, least_tpr), 1])
    for panel in (linear, logarithmic):
        panel.plot(chance, chance, color="0.6", linewidth=0.8, linestyle="--", zorder=0)
        panel.set(xlabel="False-positive rate", ylabel="True-positive rate")
        panel.grid(alpha=0.25)
    linear.set(title="Linear scale", xlim=(-0.01, 1.01), ylim=(-0.01, 1.01))
    logarithmic.set(title="Log scale, with 1% marked", xscale="log", yscale="log")
    logarithmic.set(xlim=(least_fpr, 1), ylim=(least_tpr, 1.1))
    logarithmic.axvline(LOW_FPR, color="0.3", linewidth=0.8)
    figure.legend(
        lines, captions, loc="outside right center", title="AUC, TPR at 1% FPR", frameon=False
    )
    title = f"{counted(counts.members, 'member')}, {counted(counts.non_members, 'non-member')}"
    if evaluation.inflated:
        title += ". INFLATED: includes rows that the detector was fitted on"
    figure.suptitle(title)
    with whole_file(path) as scratch:
        figure.savefig(scratch, format=path.suffix[1:].lower(), dpi=130)
