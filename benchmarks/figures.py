"""Result files as pictures. The docs and paper share them."""

from matplotlib.figure import Figure

from benchmarks.tables import SETTINGS, result

COLOURS = {"fitted": "#0b5394", "label_free": "#e07b00", "min_k_pp": "#3d8b5a", "loss": "#777777"}


def _band(axes, xs, points, label, colour, marker="o"):
    axes.plot(xs, [p["auc"] for p in points], marker=marker, ms=4, label=label, color=colour)
    ends = ([p[end] for p in points] for end in ("auc_low", "auc_high"))
    axes.fill_between(xs, *ends, color=colour, alpha=0.12, linewidth=0)


def _finish(axes, label, ticks):
    axes.set_xscale("log")
    axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    axes.minorticks_off()
    axes.set_xlabel(label)
    axes.spines[["top", "right"]].set_visible(False)


def tokens_read(size=(8, 3.2), names=("pythia", "smollm2")):
    figure = Figure(size, layout="constrained")
    panels = figure.subplots(1, len(names), sharey=True, squeeze=False)[0]
    for axes, name in zip(panels, names, strict=True):
        curve = result(f"accuracy-{name}")["by_tokens_read"]
        tokens = [point["tokens"] for point in curve]
        for (method, colour), marker in zip(COLOURS.items(), "os^v", strict=True):
            _band(axes, tokens, [point[method] for point in curve], method, colour, marker)
        _finish(axes, "tokens read", tokens)
        axes.set_title(SETTINGS[name], fontsize="medium")
    panels[0].set_ylabel("AUC")
    panels[0].legend(frameon=False, fontsize="small")
    return figure


def accuracy_against_cost(size=(6, 3.4)):
    found, figure = result("cost"), Figure(size, layout="constrained")
    axes = figure.subplots()
    lengths = sorted({point["tokens"] for point in found["curve"]})
    for tokens, colour in zip(lengths, ("#3d8b5a", "#e07b00"), strict=True):
        points = [point for point in found["curve"] if point["tokens"] == tokens]
        label = f"SERSEM's probes, {tokens} tokens, 1 to {len(points)} layers"
        _band(axes, [point["cost"] for point in points], points, label, colour)
    for point, label, colour, marker in (
        (found["full"], "full SERSEM", "#777777", "s"),
        (found["ours"][1], "our fitted detector", COLOURS["fitted"], "D"),
    ):
        errors = [[point["auc"] - point["auc_low"]], [point["auc_high"] - point["auc"]]]
        axes.errorbar([1], [point["auc"]], errors, fmt=marker, color=colour, label=label)
    _finish(axes, "share of a full pass's arithmetic", [0.02, 0.05, 0.1, 0.2, 0.5, 1])
    axes.set_ylabel("AUC, shifted setting")
    axes.legend(frameon=False, fontsize="small", loc="upper left")
    return figure
