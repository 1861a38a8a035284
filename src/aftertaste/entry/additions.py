"""What a competitor adds to the entry: attacks, parts, and what an earlier run learned."""

from collections.abc import Callable

from aftertaste._util.errors import AftertasteError, first_line
from aftertaste._util.outputs import PathLike
from aftertaste.attacks import Attack, AttackChoice, built_in, select_with_plugins
from aftertaste.detectors import Detector, Learned, Part
from aftertaste.detectors.learned import NO_ROWS, Kind, LearnedScore
from aftertaste.detectors.saving import load_stored

_OUR_SIGNALS = {"text_classifier", "probes", "label_free", "detector", "evidence"}


def chosen_attacks(
    choice: AttackChoice, has_reference: bool
) -> tuple[dict[str, Attack], list[Part]]:
    """A reference model that none of them reads is tried with `reference_ratio`."""
    attacks, plugins = select_with_plugins(choice or ())
    parts = [each for each in plugins if isinstance(each, Part)]
    if taken := _OUR_SIGNALS & {*attacks, *(part.name for part in parts)}:
        raise AftertasteError(f"The entry has a signal called {min(taken)}. Rename yours.")
    reads_reference = any("reference_model" in attack.resources for attack in attacks.values())
    if reads_reference and not has_reference:
        raise AftertasteError("An attack here needs a second model. Add --reference-model.")
    if has_reference and not reads_reference:
        attacks["reference_ratio"] = built_in()["reference_ratio"]
    return attacks, parts


def load_learned(path: PathLike, attacks: AttackChoice) -> Learned:
    """What `--save-detector` wrote, or a detector from `fit`, which has no held-out values."""
    stored: Learned | Detector = load_stored(path, attacks)
    if isinstance(stored, Learned):
        return stored
    if stored.needs is None:
        return Learned([LearnedScore("text_classifier", "text", NO_ROWS, stored)], [])
    kind: Kind = "memory" if stored.needs.head else "representation"
    return Learned(
        [LearnedScore("probes", kind, NO_ROWS, stored, stored.origin.max_tokens or 0)], []
    )


def usable_additions(
    choice: AttackChoice,
    reference_model: object,
    detector: PathLike | None,
    note: Callable[[str], None],
) -> tuple[dict[str, Attack], list[Part], Learned | None]:
    """As much as loads. Nobody can mend the rest in Stage 2, so it costs only a note."""
    attacks: dict[str, Attack] = {}
    parts: list[Part] = []
    try:
        attacks, parts = chosen_attacks(choice, reference_model is not None)
    except AftertasteError as error:
        note(f"--attacks had to be left out: {first_line(error)}.")
    try:
        return attacks, parts, None if detector is None else load_learned(detector, attacks)
    except AftertasteError as error:
        note(f"--detector had to be left out: {first_line(error)}.")
        return attacks, parts, None
