"""Goodware sets, and their files."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from bytewall.detectors.model_file import under
from bytewall.errors import BytewallError
from bytewall.rules.goodware.bloom import any_holds
from bytewall.rules.traits.examples import Examples, joined
from bytewall.storage import StrPath, write_atomically

_VERSION_KEY, _FORMAT_VERSION = "goodware_format_version", "1"
_EXAMPLES = "examples."


@dataclass(frozen=True, eq=False)
class Goodware:
    """Bloom filters of the keys of known strings, and example programs for the trait score."""

    filters: list[np.ndarray] = field(default_factory=list)
    examples: Examples | None = None

    @classmethod
    def load(cls, paths: Iterable[StrPath]) -> "Goodware":
        sets = [_read(Path(path)) for path in paths]
        return cls([words for words, _ in sets], joined(examples for _, examples in sets) if sets else None)

    def knows(self, keys: np.ndarray) -> np.ndarray:
        return any_holds(self.filters, keys)


def write_set(path: StrPath, words: np.ndarray, examples: Examples) -> None:
    arrays = {"filter": words} | {_EXAMPLES + name: array for name, array in examples.arrays().items()}
    write_atomically(path, safetensors.numpy.save(arrays, {_VERSION_KEY: _FORMAT_VERSION}))


def _read(path: Path) -> tuple[np.ndarray, Examples]:
    try:
        with safetensors.safe_open(path, "np") as file:
            version = (file.metadata() or {})[_VERSION_KEY]
            if version != _FORMAT_VERSION:
                raise BytewallError(
                    f"{path}: is a goodware set of format version {version}; upgrade Bytewall"
                )
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        words = arrays["filter"]
        if words.dtype != np.uint64 or words.ndim != 1 or not len(words):
            raise ValueError("its filter is malformed")
        return words, Examples.restore(under(_EXAMPLES, arrays))
    except (safetensors.SafetensorError, OSError, KeyError, TypeError, ValueError) as error:
        raise BytewallError(
            f"{path}: damaged, or not a goodware set; `bytewall goodware SOURCE --out FILE` makes one"
        ) from error
