"""`fit`: labelled files in, a frozen detector out."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Literal, get_args

from typing_extensions import Unpack

from aftertaste._util.errors import AftertasteError, notice, notice_unused
from aftertaste._util.outputs import PathLike
from aftertaste._util.progress import progress_bar
from aftertaste.attacks import AttackChoice, Context, select_with_plugins
from aftertaste.attacks.context import shared_pass
from aftertaste.attacks.resources import Resources
from aftertaste.corpus import Inputs, SourceFile, protect_inputs, read
from aftertaste.detectors import (
    MODEL_PARTS,
    Detector,
    Part,
    attack_part,
    fit_sersem,
    fit_stack,
    fit_text_detector,
    needs_for,
    save_detector,
)
from aftertaste.detectors.features import AttackFeature
from aftertaste.detectors.saving import check_detector_path
from aftertaste.detectors.stack import Aim
from aftertaste.detectors.training import check_labels
from aftertaste.tracing import ModelInfo, ModelLike, Needs, Traced
from aftertaste.tracing.options import Options, split_options

Method = Literal["aftertaste", "sersem", "text"]


def fit(
    inputs: Inputs,
    model: ModelLike | None = None,
    output: PathLike | None = None,
    *,
    method: Method = "aftertaste",
    with_text: bool = False,
    cost: float = 1.0,
    seed: int = 0,
    aim: Aim = "auc",
    group_column: str | None = None,
    attacks: AttackChoice = (),
    parts: str | Iterable[str | Part] | None = None,
    reference_model: ModelLike | None = None,
    reference_tokenizer: Any = None,
    frequency_corpus: Inputs | None = None,
    recall_prefix: Inputs | None = None,
    **options: Unpack[Options],
) -> Detector:
    """Fit a detector on the labelled rows; its `report` says how it did on rows held out.

    `with_text` blends in the text-only classifier. A `cost` below 1 is the share of a full pass
    that the detector may take: it then probes early layers only, and skips the output head.
    `attacks`, which may name your own parts, are tried after `parts`, and kept if they help.
    `aim="score"` fits the blend for the competition's score. Rows that agree in `group_column`
    share a fold.
    """
    reading, settings = split_options(options)
    _check_choices(method, model, with_text, cost, seed, aim, has_parts=bool(attacks or parts))
    tried = _parts_to_try(parts, attacks, head=cost >= 1)
    path = None if output is None else check_detector_path(output)
    files = read(inputs, reading)
    scores = [f.function for part in tried for f in part.features if isinstance(f, AttackFeature)]
    resources = Resources.given(
        (name for attack in scores for name in attack.resources),
        reference_model,
        reference_tokenizer,
        frequency_corpus,
        recall_prefix,
    )
    protect_inputs([path], files, model, *resources.inputs)
    counts = Counter(None if file.problem else file.label for file in files)
    check_labels(counts[True], counts[False])
    if counts[None]:
        notice(f"{counts[None]:,} rows have no label or no usable text, and are left out.")
    groups = None if group_column is None else files.column(group_column, "--group-column")
    rows_in_all = counts[True] + counts[False]
    labelled = (file for file in files if file.label is not None and not file.problem)

    with progress_bar("Reading", rows_in_all, settings.progress) as advance:
        if method == "text" or model is None:
            notice_unused("--method text reads no model", cost=cost < 1)
            detector = fit_text_detector(
                _untraced(labelled, advance), seed=seed, groups=groups
            ).detector
        else:
            with resources.context(model, settings) as context:
                depth, head = _affordable_depth(context.info, cost), cost >= 1
                if method == "sersem":
                    needs = Needs(tuple(range(depth)), head)
                    rows = context.tracer.traces(labelled, needs, advance=advance)
                    fitted = fit_sersem(
                        rows, depth=depth, seed=seed, context=context, groups=groups
                    )
                else:
                    needs = needs_for(depth, tried, head, rows_in_all)
                    with shared_pass(context, labelled, needs, scores, advance) as rows:
                        fitted = fit_stack(
                            rows,
                            tried,
                            depth=depth,
                            with_text=with_text,
                            aim=aim,
                            seed=seed,
                            context=context,
                            groups=groups,
                        )
                detector = tied_to(fitted.detector, context, context.tracer.max_tokens)
    if path:
        save_detector(detector, path)
    return detector


def pass_cost(info: ModelInfo, needs: Needs) -> float:
    """The share of a full pass's multiplications that `needs` takes."""
    layers = [output.layer for output in needs.outputs(info.depth)]
    if None in layers:
        return 1.0
    blocks = max((layer + 1 for layer in layers if layer is not None), default=0)
    whole = info.block_weights + info.width * info.vocabulary
    return info.block_weights * blocks / info.depth / whole


def _affordable_depth(info: ModelInfo, cost: float) -> int:
    costs = [pass_cost(info, Needs((layer,), head=False)) for layer in range(info.depth)]
    if costs[0] > cost:
        raise AftertasteError(f"One layer alone costs {costs[0]:.3f} of a pass. Raise --cost.")
    return sum(each <= cost for each in costs)


def _parts_to_try(
    parts: str | Iterable[str | Part] | None, attacks: AttackChoice, head: bool
) -> list[Part]:
    known = {part.name: part for part in MODEL_PARTS}
    named = parts.split(",") if isinstance(parts, str) else known if parts is None else parts
    if parts is not None:  # A part that is asked for by name is tried with any number of rows.
        known = {name: replace(part, rows=Part.rows) for name, part in known.items()}
    tried = []
    for each in named:
        if isinstance(each, str) and each.strip() not in known:
            raise AftertasteError(f"Unknown part {each!r}. Choose from {', '.join(known)}.")
        tried.append(known[each.strip()] if isinstance(each, str) else each)
    scores, plugins = select_with_plugins(attacks or ())
    own: Sequence[Part] = [
        *(attack_part(name, attack) for name, attack in scores.items()),
        *(each for each in plugins if isinstance(each, Part)),
    ]
    for part in own:
        if not head and any(each.asks.head for each in part.features):
            raise AftertasteError(f"{part.name} needs the whole pass. Drop it, or --cost.")
    names = Counter(["text", *(part.name for part in (*tried, *own))])
    if twice := [name for name, count in names.items() if count > 1]:
        raise AftertasteError(f"Two parts are called {twice[0]}. Drop or rename one.")
    return [*tried, *own]


def _untraced(files: Iterable[SourceFile], advance: Callable[[int], None]) -> Iterator[Traced]:
    for file in files:
        yield Traced(file, None, "ok")
        advance(1)


def tied_to(detector: Detector, context: Context, max_tokens: int) -> Detector:
    """The detector, with the model and the reads that it was fitted on."""
    needs, tracer = detector.needs, context.tracer
    assert needs is not None
    origin = replace(
        detector.origin,
        model=tracer.info.name,
        fingerprint=tracer.info.fingerprint,
        max_tokens=max_tokens,
        window=tracer.window,
        resources={
            name: context.fingerprint(name) for a in detector.attacks for name in a.resources
        },
    )
    extra_passes = sum(attack.cost.passes - 1 for attack in detector.attacks)
    report = detector.report.copy()
    report["layers"] = sorted({f.layer for f in detector.features if f.layer is not None})
    report["cost"] = pass_cost(tracer.info, needs) + extra_passes
    return replace(detector, origin=origin, report=report)


def _check_choices(
    method: str,
    model: ModelLike | None,
    with_text: bool,
    cost: float,
    seed: int,
    aim: str,
    has_parts: bool,
) -> None:
    if method not in get_args(Method):
        raise AftertasteError(f"Unknown --method {method}. Use {', '.join(get_args(Method))}.")
    if model is None and method != "text":
        raise AftertasteError("Give --model. Only --method text fits without one.")
    if with_text and method == "sersem":
        raise AftertasteError("SERSEM has no text classifier. Drop --with-text or --method.")
    if not 0 < cost <= 1 or seed < 0:
        raise AftertasteError("--cost must be above 0 and at most 1, and --seed 0 or more.")
    if method != "aftertaste" and (has_parts or aim != "auc"):
        raise AftertasteError(f"--method {method} is fixed. Drop --attacks, --parts and --aim.")
    if aim not in get_args(Aim):
        raise AftertasteError(f"Unknown --aim {aim}. Use {' or '.join(get_args(Aim))}.")
