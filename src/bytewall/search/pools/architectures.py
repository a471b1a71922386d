"""What a search builds and opens its models as: a built-in architecture, or the user's own module."""

import copy
import hashlib
import json
import runpy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import safetensors.numpy

from bytewall.detectors import model_file
from bytewall.detectors.detector import Detector
from bytewall.detectors.protocol import ARCHITECTURES, CUSTOM, Scorer, scorer_class
from bytewall.errors import BytewallError
from bytewall.search.arguments import choice
from bytewall.training.starting import new_detector

if TYPE_CHECKING:
    from bytewall.networks.custom import CustomNet

ModuleSource = Callable[..., Any]  # a torch module, or a class or function that makes one without arguments
Arch = str | ModuleSource


@dataclass(frozen=True)
class Architecture:
    name: str
    module: ModuleSource | None = None

    @property
    def scorer(self) -> type[Scorer]:
        return scorer_class(self.name) if self.module is None else scorer_class(CUSTOM, stored=True)

    def untrained(self, seed: int, device: str | None) -> Detector:
        if self.module is None:
            return new_detector(self.name, seed, device)
        return Detector(_build(self.module, seed).place(device))

    def load(self, path: Path, device: str | None) -> Detector:
        module = None if self.module is None else _build(self.module, 0).module
        return model_file.load(path, device=device, module=module)


class Architectures:
    """Finds what the user named. Each module is known by its class's name from then on."""

    def __init__(self) -> None:
        self.modules: list[Architecture] = []
        self.digests: dict[str, str] = {}  # of each module's layers and starting weights

    def given(self, arch: Arch | Sequence[Arch]) -> list[Architecture]:
        """Only here may `FILE.py:NAME` stand for a module, so that a grid file never runs code."""
        listed: Sequence[Any] = arch if isinstance(arch, list | tuple) else [arch]
        found = [self.find(each) for entry in listed for each in _read_entry(entry)]
        if not found:
            raise BytewallError("name at least one architecture")
        return list({each.name: each for each in found}.values())

    def find(self, arch: Arch) -> Architecture:
        for known in self.modules:
            if arch is known.module or (isinstance(arch, str) and arch.strip() == known.name):
                return known
        if isinstance(arch, str):
            return Architecture(choice("architecture", arch, ARCHITECTURES))
        net = _build(arch, 0)
        name, taken = type(net.module).__name__, {*ARCHITECTURES, *map(str.lower, self.digests)}
        if name.lower() in taken:
            name = f"{name}_{len(self.modules) + 1}"
        weights = {key: array.copy() for key, array in net.arrays().items()}
        self.digests[name] = hashlib.sha256(str(net).encode() + safetensors.numpy.save(weights)).hexdigest()
        self.modules.append(Architecture(name, arch))
        return self.modules[-1]

    def open(self, path: Path) -> tuple[Architecture, Detector]:
        """A model file, whichever of the architectures it has."""
        if model_file.stored_architecture(path) != CUSTOM:
            detector = model_file.load(path, device="cpu")
            return Architecture(detector.architecture), detector
        problem = BytewallError(
            f"{path}: holds a module of your own; name its class with --arch FILE.py:NAME"
        )
        for each in self.modules:
            if each.module is not None and type(_build(each.module, 0).module).__name__ == _stored_class(
                path
            ):
                try:
                    return each, each.load(path, "cpu")
                except BytewallError as error:  # another module of the class may have the right sizes
                    problem = error
        raise problem


def _read_entry(entry: Arch) -> Iterator[Arch]:
    if not isinstance(entry, str):
        yield entry
        return
    for part in filter(None, map(str.strip, entry.split(","))):
        file, _, name = part.rpartition(":")
        if part.endswith(".py"):
            raise BytewallError(f"{part}: name the module's class too, as in {part}:MyNet")
        yield _defined_in(file, name) if file.endswith(".py") else part


def _defined_in(file: str, name: str) -> ModuleSource:
    """The file is run, not imported, so its classes travel whole to workers that cannot see it."""
    if not Path(file).is_file():
        raise BytewallError(f"{file}: no such file")
    try:
        defined = runpy.run_path(file)
    except Exception as error:
        raise BytewallError(f"{file}: failed with {type(error).__name__}: {error}") from error
    if name not in defined:
        raise BytewallError(f"{file}: defines no {name!r}")
    return defined[name]


def _build(source: ModuleSource, seed: int) -> "CustomNet":
    """The user's instance is never changed."""
    import torch  # rules need none

    from bytewall.networks.custom import CustomNet

    if isinstance(source, torch.nn.Module):
        return CustomNet(copy.deepcopy(source))
    try:
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(seed)
            module = source()
    except TypeError as error:
        raise BytewallError(
            f"an architecture is a name, a module, or a class that takes no arguments ({error})"
        ) from error
    return CustomNet(module)


def _stored_class(path: Path) -> str | None:
    with safetensors.safe_open(path, "np") as file:
        try:
            return json.loads(file.metadata()["settings"])["module"]
        except (ValueError, KeyError, TypeError):
            return None
