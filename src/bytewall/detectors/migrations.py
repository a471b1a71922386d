"""Model files of earlier format versions, brought up to date as they are opened.

No other code knows a version. To change the format, add a step to `_STEPS`. A step spells out the layouts
that it reads and writes, and uses none of the classes that may change after it.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bytewall.detectors.protocol import Arrays
from bytewall.errors import BytewallError


@dataclass(frozen=True)
class StoredModel:
    """What a model file holds. `arrays` go by their full names, such as `net.grams`, and are unchecked."""

    architecture: str
    settings: dict[str, Any]
    threshold: float
    training: dict[str, Any]
    arrays: Arrays


def _from_1_to_2(model: StoredModel) -> StoredModel:
    """Version 1 has no footprints, so every file that it has seen counts as trained on."""
    footprints: Arrays = {
        "footprints.identities": np.zeros(0, np.int64),
        "footprints.sketches": np.zeros((0, 64), np.uint8),
        "footprints.held_out": np.zeros(0, bool),
    }
    return replace(model, arrays=model.arrays | footprints)


def _from_2_to_3(model: StoredModel) -> StoredModel:
    """Rules of version 2 list an 8-byte gram for each of its rules, and are named by their index."""
    if model.architecture != "rules":
        return model
    arrays = dict(model.arrays)
    grams, rules = arrays.pop("net.grams").astype("<u8", casting="equiv"), arrays["net.scales"].size
    is_new = np.append(True, grams[1:] != grams[:-1])[: len(grams)]
    arrays.setdefault("net.flips", np.zeros(rules, np.int32))
    arrays.pop("background.weights", None)
    arrays |= {
        "net.content": grams[is_new].view(np.uint8),
        "net.lengths": np.full(np.count_nonzero(is_new), 8, np.uint8),
        "net.members": np.cumsum(is_new, dtype=np.int32) - 1,
        "net.tags": np.arange(rules).astype("S8").view(np.uint64),
        "net.dates": np.full(rules, -np.inf),
        "background.grams": arrays.pop("background.keys", np.zeros(0, np.uint32)),
    }
    return replace(model, arrays=arrays)


_STEPS: list[Callable[[StoredModel], StoredModel]] = [_from_1_to_2, _from_2_to_3]
FORMAT_VERSION = len(_STEPS) + 1


def version_of(metadata: dict[str, str]) -> int:
    if (version := metadata.get("format_version")) is None:
        raise BytewallError("not a Bytewall model; `bytewall import` converts other checkpoints")
    if version not in map(str, range(1, FORMAT_VERSION + 1)):
        raise BytewallError(
            f"has format version {version}, and this Bytewall reads up to {FORMAT_VERSION}; upgrade it"
        )
    return int(version)


def migrated(model: StoredModel, version: int) -> StoredModel:
    for step in _STEPS[version - 1 :]:
        model = step(model)
    return model
