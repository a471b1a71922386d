"""The settings that a search tries, and the models that they give."""

import itertools
import math
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from numbers import Integral, Real
from pathlib import Path
from types import UnionType
from typing import Any, get_args, get_type_hints

import numpy as np

from bytewall.attacks._attacks.catalogue import attacks_named
from bytewall.detectors.protocol import ARCHITECTURES, architecture_named
from bytewall.errors import BytewallError
from bytewall.progress import log
from bytewall.search.pools.architectures import Architecture, Architectures
from bytewall.search.results import Candidate
from bytewall.storage import StrPath
from bytewall.training.settings import Settings
from bytewall.training.starting import given_settings
from bytewall.training.trainer import trainer_of

Lists = dict[str, tuple[Any, ...]]  # by setting; every combination of their values is a model
GridSource = StrPath | Mapping[str, Any] | Sequence[Mapping[str, Any]] | None

PAPER_GRID: Lists = {
    "budget": (0.0, 0.0025, 0.005, 0.01, 0.03),
    "dense_dropout": (0.0, 0.1, 0.3, 0.5, 0.75),
    "input_dropout": (0.0, 0.05, 0.25, 0.5, 0.75),
    "epochs": (1, 2, 3),
}
MOST_MODELS = 100_000
_KINDS = list(dict.fromkeys(trainer_of(name).settings_class for name in ARCHITECTURES))
_HINTS = {name: hint for kind in _KINDS for name, hint in get_type_hints(kind).items()}
del _HINTS["goodware"]  # it is data, and not a choice to rank
# A model's name has its settings in this order, and a stored search knows its models by name.
_LAST = ("seed", "fpr", "augmented_files", "tolerate_flips")
_TYPES = {name: _HINTS[name] for name in (*(each for each in _HINTS if each not in _LAST), *_LAST)}
_ACCEPTED = {float: (Real, "numbers"), int: (Integral, "whole numbers"), bool: (bool, "true or false")}


@dataclass(frozen=True)
class Recipe:
    """How to train one model."""

    architecture: Architecture
    settings: Settings


def read_grid(source: GridSource, architectures: Architectures) -> list[Lists]:
    """A grid's parts: the `[[grid]]` tables of a TOML file, or a list of mappings. There may be just one."""
    if source is None or isinstance(source, Mapping):
        return _parts(source or {}, architectures)
    if isinstance(source, Sequence) and not isinstance(source, str):
        return _parts({"grid": source}, architectures)
    try:
        return _parts(tomllib.loads(Path(source).read_text(encoding="utf-8-sig")), architectures)
    except OSError as error:
        raise BytewallError(f"{source}: cannot be read: {error.strerror}") from error
    except ValueError as error:
        raise BytewallError(f"{source}: is not TOML in UTF-8 ({error})") from error
    except BytewallError as error:
        raise BytewallError(f"{source}: {error}") from error


def _parts(grid: Mapping[str, Any], architectures: Architectures) -> list[Lists]:
    shared = _checked({name: values for name, values in grid.items() if name != "grid"}, architectures)
    if "grid" not in grid:
        return [PAPER_GRID | shared if shared.keys() <= PAPER_GRID.keys() else shared]
    parts = grid["grid"]
    if not (parts and isinstance(parts, Sequence) and all(isinstance(each, Mapping) for each in parts)):
        raise BytewallError("each part of a grid is a [[grid]] table, or a dict in Python")
    return [shared | _checked(each, architectures) for each in parts]


def _checked(lists: Mapping[str, Any], architectures: Architectures) -> Lists:
    checked: Lists = {}
    for key, given in lists.items():
        if (name := str(key).lower().replace("-", "_")) not in _TYPES:
            raise BytewallError(f"a grid has no {key!r}; its lists are {', '.join(_TYPES)}")
        values: list[Any] = list(given) if isinstance(given, list | tuple | range | np.ndarray) else [given]
        if not values:
            raise BytewallError(f"{name} must list at least one value")
        if name == "arch":
            checked[name] = tuple(map(architectures.find, values))
        else:
            checked[name] = tuple(sorted({_checked_value(name, each) for each in values}))
    return checked


def _checked_value(name: str, value: Any) -> Any:
    if name == "attacks":
        if not (isinstance(value, str | list | tuple) and all(isinstance(each, str) for each in value)):
            raise BytewallError(
                f"attacks must list mixes of attacks, as in ['kreuk,disp', 'ipr'], not {value!r}"
            )
        return tuple(dict.fromkeys(attack.family for attack in attacks_named(value)))
    kind = get_args(_TYPES[name])[0] if isinstance(_TYPES[name], UnionType) else _TYPES[name]
    accepted, described = _ACCEPTED.get(kind, (str, "names"))
    if not isinstance(value, accepted) or isinstance(value, bool) != (kind is bool):
        raise BytewallError(f"{name} must list {described}, not {value!r}")
    value = value.lower() if isinstance(value, str) else kind(value)
    given_settings({name: value})  # refuses what training would
    return value


def recipes(
    parts: Sequence[Lists], default_architectures: Sequence[Architecture], defaults: Mapping[str, Any]
) -> dict[Candidate, Recipe]:
    """Each distinct model of the grid. `defaults` are settings for the lists that a part leaves out."""
    models: dict[tuple[str, Settings], tuple[dict[str, Any], Recipe]] = {}
    for architecture, combination in _combinations(parts, default_architectures):
        recipe = recipe_for(architecture, _with_effect(architecture, {**defaults, **combination}))
        chosen = _with_effect(architecture, combination)
        models.setdefault((architecture.name, recipe.settings), (chosen, recipe))

    used = {name for chosen, _ in models.values() for name in chosen} | {"arch"}
    asked = {name for lists in parts for name, values in lists.items() if values is not PAPER_GRID.get(name)}
    if idle := sorted(asked - used):
        log.warning("%s: has no effect on any model of this grid", ", ".join(idle))

    return _named(models)


def _named(models: Mapping[tuple[str, Settings], tuple[dict[str, Any], Recipe]]) -> dict[Candidate, Recipe]:
    """A name has the architecture, and the settings that vary among its models."""
    firsts = dict(reversed(list(models)))
    varied = {
        (arch, name)
        for arch, settings in models
        for name, value in vars(settings).items()
        if value != getattr(firsts[arch], name)
    }
    named = {}
    for (arch, _), (chosen, recipe) in models.items():
        # Epochs come last, so that the rest of a name is that of its training run.
        shown = sorted((name for name in chosen if (arch, name) in varied), key=lambda name: name == "epochs")
        name = "-".join([arch, *(_label(each, chosen[each]) for each in shown)])
        named[Candidate.of(name, arch, chosen)] = recipe
    return named


def recipe_for(architecture: Architecture, values: Mapping[str, Any]) -> Recipe:
    scorer = architecture.scorer
    kind = trainer_of(scorer.architecture).settings_class
    settings = kind(**{"method": scorer.default_method, **values}, arch=scorer.architecture)
    if settings.method == "adversarial" and not values.get("attacks", True):
        raise BytewallError("adversarial training needs at least one attack")
    return Recipe(architecture, settings)


def _combinations(
    parts: Sequence[Lists], default_architectures: Sequence[Architecture]
) -> Iterator[tuple[Architecture, dict[str, Any]]]:
    whole = [{"arch": tuple(default_architectures)} | lists for lists in parts]
    if (size := sum(math.prod(map(len, lists.values())) for lists in whole)) > MOST_MODELS:
        raise BytewallError(f"the grid has {size:,} combinations, and the limit is {MOST_MODELS:,}")
    for lists in whole:
        names = [name for name in _TYPES if name in lists]
        for values in itertools.product(*(lists[name] for name in names)):
            combination = dict(zip(names, values, strict=True))
            yield combination.pop("arch"), combination


def setting_names(architecture: Architecture) -> set[str]:
    """Those that a grid may vary for it. Only networks have a choice of method, or draw random numbers."""
    name = architecture.scorer.architecture
    fixed = {"arch"} if architecture_named(name).is_network else {"arch", "method", "seed"}
    return {each.name for each in fields(trainer_of(name).settings_class)} - fixed


def _with_effect(architecture: Architecture, values: Mapping[str, Any]) -> dict[str, Any]:
    """Without the settings that change nothing for this model, and so would only train it again."""
    method = values.get("method", architecture.scorer.default_method)
    idle = {
        "budget": method == "plain",
        "attacks": method != "adversarial",
        "augmented_files": method != "greedyblock",
        "bound_budget": not architecture.scorer.certifies,
        "dense_dropout": architecture.module is not None,
    }
    known = setting_names(architecture)
    return {name: value for name, value in values.items() if name in known and not idle.get(name)}


def _label(name: str, value: Any) -> str:
    if isinstance(value, str | tuple):
        return value if isinstance(value, str) else "+".join(value)
    return f"{name.removesuffix('_dropout')}{value}"
