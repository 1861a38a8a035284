"""The rehearsals, and the plans at the competition's size."""

from benchmarks.tables import change, result, span


def rehearsal():
    runs = result("rehearsal")["runs"]
    titles = {
        "stage_1": "Stage 1",
        "labels_and_carried": "Stage 2, labels and Stage 1's detector",
        "labels": "Stage 2, labels",
        "carried": "Stage 2, Stage 1's detector",
        "ample": "Ample time",
        "planted": "Fine-tuned in",
        "kaggle": "Stage 2, labels and detector, Kaggle's versions",
    }
    kinds = ("text", "representation", "memory")
    return [["run", "seconds", "AUC", "text", "representation", "memorisation"]] + [
        [
            title,
            f"{runs[name]['seconds']:.0f} of {60 * runs[name]['minutes']:.0f}",
            span(*runs[name]["auc"]),
            *(f"{runs[name]['apart'][k]:.3f}" if k in runs[name]["apart"] else "" for k in kinds),
        ]
        for name, title in titles.items()
    ]


def rehearsal_gains():
    titles = {
        "carried over labels_and_carried": "The detector alone, over both",
        "ample over unhurried_fit": "Ample time, over `fit --with-text`",
    }
    gains = result("rehearsal")["gains"]
    return [["", "paired difference in AUC"], *([t, change(*gains[n])] for n, t in titles.items())]


def simulation():
    def shape(plan):
        if not plan:
            return "none"
        return f"{plan['labelled_rows']:,} × {plan['max_tokens']:,} × {plan['num_layers']}"

    header = ["model", "test rows", "hours", "early-exit pass", "full pass"]
    return [[*header, "minutes", "memory", "disk"]] + [
        [
            case["model"],
            f"{case['test_rows']:,}",
            str(case["hours"]),
            shape(case["early_exit"]),
            shape(case["full"]),
            f"{case['minutes']:.0f}",
            *(f"{case[key]:.1f} GB" for key in ("memory_gb", "disk_gb")),
        ]
        for case in result("simulation")["cases"]
    ]
