"""What a competitor adds to the entry: attacks, parts, and what an earlier run learned."""

from collections.abc import Callable
from dataclasses import replace

from aftertaste._util.errors import AftertasteError, first_line
from aftertaste._util.outputs import PathLike
from aftertaste._util.plugins import is_built_in
from aftertaste.attacks import Attack, AttackChoice, built_in, select_with_plugins
from aftertaste.detectors import Detector, Part
from aftertaste.detectors.blend import NO_SCORES
from aftertaste.detectors.learned import Learned, LearnedScore, SignalKind
from aftertaste.detectors.parts.auxiliary import (
    AuxiliaryChoice,
    auxiliary_parts,
    parse_choice,
    with_auxiliary_models,
)
from aftertaste.detectors.saving import load_stored
from aftertaste.tracing.options import PassSettings

_BUILT_IN_SIGNALS = {"text_classifier", "probes", "label_free", "detector", "evidence"}


def select_additions(
    choice: AttackChoice, has_reference: bool
) -> tuple[dict[str, Attack], list[Part]]:
    """Load the attacks and parts that `--attacks` names.

    If there is a reference model and none of them uses it, `reference_ratio` is added.
    """
    attacks, plugins = select_with_plugins(choice or ())
    parts = [plugin for plugin in plugins if isinstance(plugin, Part)]
    if taken := _BUILT_IN_SIGNALS & {*attacks, *(part.name for part in parts)}:
        raise AftertasteError(f"The entry has a signal called {min(taken)}. Rename yours.")
    uses_reference = any("reference_model" in attack.resources for attack in attacks.values())
    if uses_reference and not has_reference:
        raise AftertasteError("An attack here needs a second model. Add --reference-model.")
    if has_reference and not uses_reference:
        attacks["reference_ratio"] = built_in()["reference_ratio"]
    return attacks, parts


def check_attack(attack: Attack) -> None:
    """Raise an error for a built-in attack that can't run without `--recall-prefix`.

    The entry has no such flag. `recall` is the exception, since it has a built-in prefix.
    """
    if (
        is_built_in(attack.function)
        and "recall_prefix" in attack.resources
        and attack.name != "recall"
    ):
        raise AftertasteError(
            f"{attack.name} needs files of known membership from --recall-prefix, which the entry "
            "doesn't have. Drop it from --attacks."
        )


def check_resources(detector: Detector) -> None:
    """Raise an error if a detector was fitted with files that the entry can't supply."""
    for resource in ("recall_prefix", "frequency_corpus"):
        if detector.origin.resources.get(resource, "none") != "none":
            flag = "--" + resource.replace("_", "-")
            raise AftertasteError(
                f"The detector was fitted with {flag}, which the entry doesn't have. "
                f"Fit it again without {flag}."
            )


def load_learned(path: PathLike, attacks: AttackChoice) -> Learned:
    """Load what `--save-detector` wrote, or wrap a detector from `fit` in the same form."""
    stored: Learned | Detector = load_stored(path, attacks)
    if isinstance(stored, Learned):
        return stored
    if stored.needs is None:
        return Learned([LearnedScore("text_classifier", "text", NO_SCORES, stored)], [])
    kind: SignalKind = "memory" if stored.needs.head else "representation"
    max_tokens = stored.origin.max_tokens or 0
    return Learned([LearnedScore("probes", kind, NO_SCORES, stored, max_tokens)], [])


def load_additions(
    choice: AttackChoice,
    has_reference: bool,
    detector: PathLike | None,
    note: Callable[[str], None],
) -> tuple[dict[str, Attack], list[Part], Learned | None]:
    """Load the attacks, parts and detector. A failure is only a note: Stage 2 runs unattended."""
    attacks: dict[str, Attack] = {}
    parts: list[Part] = []
    try:
        attacks, parts = select_additions(choice, has_reference)
    except AftertasteError as error:
        note(f"--attacks had to be left out: {first_line(error)}.")
    try:
        return attacks, parts, None if detector is None else load_learned(detector, attacks)
    except AftertasteError as error:
        note(f"--detector had to be left out: {first_line(error)}.")
        return attacks, parts, None


def load_auxiliary(
    choice: AuxiliaryChoice,
    learned: Learned | None,
    settings: PassSettings,
    note: Callable[[str], None],
) -> tuple[list[Part], Learned | None]:
    """Return the auxiliary models' parts, and `learned` with those models' present locations."""
    try:
        models = parse_choice(choice)
    except AftertasteError as error:
        note(f"--auxiliary-model had to be left out: {first_line(error)}.")
        return [], learned
    parts: list[Part] = []
    for name, (language, model) in models.items():
        try:
            parts += auxiliary_parts(name, language, model, settings.trust_remote_code, True)
        except AftertasteError as error:
            note(f"The auxiliary model {model} had to be left out: {first_line(error)}.")
    if learned is None:
        return parts, None
    scores = [
        replace(score, detector=score.detector and with_auxiliary_models(score.detector, choice))
        for score in learned.scores
    ]
    return parts, replace(learned, scores=scores)
