"""The rehearsals, and the plans at the competition's size."""

from benchmarks.tables import change, result, span


def rehearsal():
    titles = {"stage_1": "Stage 1, with labels", "stage_2": "Stage 2, with none"}
    kinds = ("text", "representation", "memory")
    header = ["", "minutes", "AUC", "over the text alone", "text", "representation", "memorisation"]
    return [header] + [
        [
            titles[stage],
            f"{run['seconds'] / 60:.1f} of {run['minutes']}",
            span(*run["auc"]),
            change(*run["over_text"]),
            *(f"{run['apart'][kind]:.3f}" if kind in run["apart"] else "" for kind in kinds),
        ]
        for stage, run in result("rehearsal")["runs"].items()
    ]


def simulation():
    def shape(plan, *more):
        sizes = ("labelled_rows", "max_tokens", *more)
        return " × ".join(f"{plan[size]:,}" for size in sizes) if plan else "none"

    header = ["model", "test rows", "hours", "probes", "fine-tuning", "full pass", "minutes"]
    return [header] + [
        [
            case["model"],
            f"{case['test_rows']:,}",
            str(case["hours"]),
            shape(case["early_exit"], "num_layers") if case["early_exit"] else "in the full pass",
            shape(case["finetune"]),
            shape(case["full"]),
            f"{case['minutes']:.0f}",
        ]
        for case in result("simulation")["cases"]
    ]
