"""From `--attacks` to attacks: names, parameters, sweeps and users' files.

    loss,min_k:fraction=0.1,0.3,mine.py:worst_token

Every module of this package is searched for attacks, so a new one is entered in no list.
"""

import functools
import itertools
import pkgutil
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any, TypeAlias

from aftertaste._util.errors import AftertasteError
from aftertaste._util.plugins import Plugin, is_built_in, load_file
from aftertaste.attacks.record import Attack, attack

AttackLike: TypeAlias = str | Attack | Plugin | Callable[..., Any]
AttackChoice: TypeAlias = AttackLike | Iterable[AttackLike] | Mapping[str, AttackLike] | None

# A comma before a bare number goes on with a parameter's values.
_BETWEEN_ATTACKS = re.compile(r",(?!\s*[-+]?[\d.]+(?:e[-+]?\d+)?\s*(?:[,:]|$))")
_SPECIFICATION = re.compile(
    r"(?:(?P<file>.+?\.py)(?::|$))?(?P<name>[^:=]*)(?P<parameters>(?::\w+=[^:]+)*)"
)
_TRUTHS = {"true": True, "false": False}


@functools.cache
def built_in() -> dict[str, Attack]:
    """Every attack that comes with the package, by name."""
    modules = pkgutil.iter_modules([str(Path(__file__).parent)])
    members = (v for m in modules for v in vars(import_module(f"{__package__}.{m.name}")).values())
    return {member.name: member for member in members if isinstance(member, Attack)}


def default_attacks() -> dict[str, Attack]:
    """The published attacks that a standard trace is enough for."""
    members = vars(import_module(f"{__package__}.likelihood")).values()
    return {member.name: member for member in members if isinstance(member, Attack)}


def default_formula() -> Attack:
    return built_in()[import_module(f"{__package__}.formulas").DEFAULT_FORMULA]


def select(choice: AttackChoice) -> dict[str, Attack]:
    """The attacks that `choice` means, by the names of their columns."""
    return select_with_plugins(choice)[0]


def select_with_plugins(choice: AttackChoice) -> tuple[dict[str, Attack], list[Plugin]]:
    """The attacks, and the detector parts that `choice` names beside them."""
    if choice is None:
        return default_attacks(), []
    if isinstance(choice, Mapping):
        return {name: select_one(each) for name, each in choice.items()}, []
    attacks: dict[str, Attack] = {}
    plugins: dict[str, Plugin] = {}
    load = functools.cache(load_file)
    for found in (found for each in listed(choice) for found in _meanings(each, load)):
        if isinstance(found, Plugin):
            plugins[found.name] = found
        elif attacks.setdefault(found.column, found).function is not found.function:
            raise AftertasteError(
                f"Two attacks are called {found.column}. Pass {{name: function}}."
            )
    return attacks, list(plugins.values())


def select_one(choice: AttackLike) -> Attack:
    found = select(choice)
    if len(found) != 1:
        raise AftertasteError(f"{choice} names {len(found)} attacks. Name one.")
    return next(iter(found.values()))


def listed(choice: AttackLike | Iterable[AttackLike]) -> list[AttackLike]:
    """One item for each attack or sweep."""
    items: list[AttackLike] = []
    for each in [choice] if isinstance(choice, str | Plugin) or callable(choice) else choice:
        if isinstance(each, str):
            items += filter(None, (text.strip() for text in _BETWEEN_ATTACKS.split(each)))
        else:
            items.append(each)
    return items


def _meanings(
    given: AttackLike, load: Callable[[str], dict[str, Any]]
) -> Iterator[Attack | Plugin]:
    if not isinstance(given, str):
        yield _as_attack(given)
        return
    match = _SPECIFICATION.fullmatch(given)
    if not match:
        raise AftertasteError(f"Can't read the attack {given!r}. Write name:parameter=value.")
    settings = dict(item.split("=", 1) for item in match["parameters"].split(":")[1:])
    file, name = match["file"], match["name"]
    for base in _in_file(file, load(file), name) if file else _named(name):
        if isinstance(base, Plugin):
            yield base
            continue
        sweeps = [[_value(base, n, v) for v in values.split(",")] for n, values in settings.items()]
        for values in itertools.product(*sweeps):
            yield base.using(**dict(zip(settings, values, strict=True)))


def _named(name: str) -> list[Attack]:
    if name == "default":
        return list(default_attacks().values())
    if name not in built_in():
        raise AftertasteError(
            f"Unknown attack {name!r}. Choose from {', '.join(sorted(built_in()))} and sersem, "
            "or give FILE.py:FUNCTION."
        )
    return [built_in()[name]]


def _in_file(path: str, defined: dict[str, Any], name: str) -> list[Attack | Plugin]:
    """The function of that name; without one, every attack and part that the file declares."""
    if not name:
        found: list[Attack | Plugin] = [
            each
            for each in defined.values()
            if isinstance(each, Plugin)
            or (isinstance(each, Attack) and not is_built_in(each.function))
        ]
        if not found:
            raise AftertasteError(f"{path} declares no @attack or @part. Write {path}:FUNCTION.")
    elif name in defined:
        found = [_as_attack(defined[name])]
    else:
        raise AftertasteError(f"{path} defines no {name}. Check the name.")
    return [replace(each, file=path) if isinstance(each, Attack) else each for each in found]


def _as_attack(given: Any) -> Attack | Plugin:
    if isinstance(given, Attack | Plugin):
        return given
    if not callable(given):
        raise AftertasteError(f"{given!r} is no attack. Give a name or a function.")
    return attack(given)


def _value(base: Attack, name: str, text: str) -> Any:
    """The text as the type of the parameter's default."""
    kind: type = type(base.parameters.get(name))
    text = text.strip()
    try:
        if kind is bool:
            return _TRUTHS[text.lower()]
        return kind(text) if kind in (int, float) else text
    except (KeyError, ValueError) as error:
        example = f"{name}={base.parameters[name]}"
        raise AftertasteError(
            f"{base.name} can't take {name}={text}. Write it like {example}."
        ) from error
