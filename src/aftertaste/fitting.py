"""`fit`: labelled files in, a frozen detector out."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import Literal, get_args

from typing_extensions import Unpack

from aftertaste.corpus import Inputs, protect_inputs, read
from aftertaste.detectors import Detector, save_detector
from aftertaste.detectors.examples import check_labels
from aftertaste.detectors.saving import check_detector_path
from aftertaste.detectors.sersem import fit_sersem
from aftertaste.detectors.stack import fit_stack, wanted_for
from aftertaste.detectors.text_detector import fit_text_detector
from aftertaste.errors import AftertasteError, notice
from aftertaste.options import Options, split_options
from aftertaste.outputs import PathLike
from aftertaste.progress import progress_bar
from aftertaste.tracing import ModelInfo, ModelLike, Traced, Tracer, Wanted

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
    **options: Unpack[Options],
) -> Detector:
    """Fit a detector on the labelled rows; its `report` says how it did on rows held out.

    `with_text` blends in the text-only classifier. A `cost` below 1 is the share of a full pass
    that the detector may take: it then probes early layers only, and skips the output head.
    """
    reading, settings = split_options(options)
    _check_choices(method, model, with_text, cost, seed)
    path = None if output is None else check_detector_path(output)
    files = read(inputs, reading)
    protect_inputs([path], files, model)
    counts = Counter(None if file.problem else file.label for file in files)
    check_labels(counts[True], counts[False])
    if counts[None]:
        notice(f"{counts[None]:,} rows have no label or no usable text, and are left out.")
    labelled = (file for file in files if file.label is not None and not file.problem)

    with progress_bar("Reading", counts[True] + counts[False], settings.progress) as advance:
        if method == "text" or model is None:

            def untraced() -> Iterable[Traced]:
                for file in labelled:
                    yield Traced(file, None, "ok")
                    advance(1)

            detector = fit_text_detector(untraced(), seed=seed).detector
        else:
            with Tracer(model, settings) as tracer:
                wanted = _wanted(method, tracer.info, cost)
                rows = tracer.traces(labelled, wanted, advance=advance)
                if method == "sersem":
                    detector = fit_sersem(rows, seed=seed, head=wanted.head).detector
                else:
                    fitted = fit_stack(rows, with_text=with_text, seed=seed, head=wanted.head)
                    detector = fitted.detector
            detector = _tied_to(detector, tracer)
    if path:
        save_detector(detector, path)
    return detector


def pass_cost(info: ModelInfo, wanted: Wanted) -> float:
    """The share of a full pass's multiplications that `wanted` takes."""
    if wanted.head:
        return 1.0
    blocks = info.block_weights * (max(wanted.layers) + 1) / info.depth
    return blocks / (info.block_weights + info.width * info.vocabulary)


def _wanted(method: Method, info: ModelInfo, cost: float) -> Wanted:
    if cost >= 1:
        return Wanted(tuple(range(info.depth))) if method == "sersem" else wanted_for(info)
    costs = [pass_cost(info, Wanted((layer,), head=False)) for layer in range(info.depth)]
    depth = sum(each <= cost for each in costs)
    if not depth:
        raise AftertasteError(f"One layer alone costs {costs[0]:.3f} of a pass. Raise --cost.")
    layers = range(depth) if method == "sersem" else {depth // 3, 2 * depth // 3, depth - 1}
    return Wanted(tuple(sorted(layers)), head=False)


def _tied_to(detector: Detector, tracer: Tracer) -> Detector:
    assert detector.wanted is not None
    origin = replace(
        detector.origin,
        model=tracer.info.name,
        fingerprint=tracer.info.fingerprint,
        max_tokens=tracer.max_tokens,
        window=tracer.window,
    )
    needs = {
        "layers": list(detector.wanted.layers),
        "cost": pass_cost(tracer.info, detector.wanted),
    }
    return replace(detector, origin=origin, report=detector.report | needs)


def _check_choices(
    method: str, model: ModelLike | None, with_text: bool, cost: float, seed: int
) -> None:
    if method not in get_args(Method):
        raise AftertasteError(f"Unknown --method {method}. Use {', '.join(get_args(Method))}.")
    if model is None and method != "text":
        raise AftertasteError("Give --model. Only --method text fits without one.")
    if with_text and method == "sersem":
        raise AftertasteError("SERSEM has no text classifier. Drop --with-text or --method.")
    if not 0 < cost <= 1 or seed < 0:
        raise AftertasteError("--cost must be above 0 and at most 1, and --seed 0 or more.")
