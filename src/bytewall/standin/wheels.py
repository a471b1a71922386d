"""The pinned Windows wheels: fetched with pip, checked against their hashes, and never installed."""

import csv
import hashlib
import subprocess
import sys
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

from bytewall.errors import BytewallError
from bytewall.progress import log


@dataclass(frozen=True)
class Pin:
    package: str
    version: str
    python: str
    wheel: str
    sha256: str


def pins() -> list[Pin]:
    table = files(__package__).joinpath("wheels.tsv").read_text("utf-8")
    return [Pin(**row) for row in csv.DictReader(table.splitlines(), delimiter="\t")]


def fetch(pin: Pin, folder: Path) -> Path:
    """The wheel in `folder`, downloaded unless a sound copy is there already."""
    path = folder / pin.wheel
    if not _is_sound(path, pin):
        log.info("downloading %s", pin.wheel)
        folder.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        _download(pin, folder)
        if not _is_sound(path, pin):
            path.unlink(missing_ok=True)
            raise BytewallError(f"{pin.wheel}: your package index did not give the file with the pinned hash")
    return path


def _is_sound(path: Path, pin: Pin) -> bool:
    return path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest() == pin.sha256


def _download(pin: Pin, folder: Path) -> None:
    # pip, unlike a plain request, knows the user's index, proxy and certificates.
    options = "--quiet --no-input --disable-pip-version-check --retries 1 --no-deps --only-binary :all:"
    target = "--platform", "win32", "--python-version", pin.python, "--dest", str(folder)
    command = [sys.executable, "-m", "pip", "download", *options.split(), *target]
    done = subprocess.run(
        [*command, f"{pin.package}=={pin.version}"], capture_output=True, text=True, errors="replace"
    )
    if done.returncode:
        said = done.stderr.strip().rpartition("\n")[2]
        raise BytewallError(
            f"cannot download {pin.wheel}; are you offline? The stand-in data needs a package index once. "
            f"Without one, copy the wheels that {Path(__file__).with_name('wheels.tsv')} lists "
            f"into {folder}. pip said: {said}"
        )
