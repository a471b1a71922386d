"""The pinned Windows wheels: fetched with pip, checked against their hashes, and never installed."""

import csv
import hashlib
import re
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from importlib.resources import files
from pathlib import Path

from bytewall.errors import BytewallError
from bytewall.progress import log, track

_PINS_PER_CALL, _CALLS_AT_ONCE = 24, 4


@dataclass(frozen=True)
class Pin:
    package: str
    version: str
    python: str
    platform: str
    wheel: str
    sha256: str
    demo: str = "no"

    @property
    def name(self) -> str:
        """The package's, in one spelling for all its releases."""
        return re.sub(r"[_.]+", "_", self.wheel.split("-")[0].lower())


def pins(task: str) -> list[Pin]:
    table = files(__package__).joinpath(f"{task}_wheels.tsv").read_text("utf-8")
    return [Pin(**row) for row in csv.DictReader(table.splitlines(), delimiter="\t")]


def fetch(wanted: Sequence[Pin], folder: Path) -> list[Path]:
    """The wheels in `folder`. Those of which it has no sound copy are downloaded."""
    if missing := [pin for pin in wanted if not _is_sound(folder, pin)]:
        log.info("downloading %d wheels", len(missing))
        folder.mkdir(parents=True, exist_ok=True)
        calls = _calls(missing)
        with ThreadPoolExecutor(_CALLS_AT_ONCE) as threads:
            list(track(threads.map(partial(_download, folder), calls), "downloading", len(calls)))
    return [folder / pin.wheel for pin in wanted]


def _calls(wanted: list[Pin]) -> list[list[Pin]]:
    """One call of pip takes one platform and one Python, and one release of each package."""

    def fits(pin: Pin, call: list[Pin]) -> bool:
        same_target = (pin.python, pin.platform) == (call[0].python, call[0].platform)
        return same_target and len(call) < _PINS_PER_CALL and all(pin.name != each.name for each in call)

    calls: list[list[Pin]] = []
    for pin in wanted:
        if call := next((each for each in calls if fits(pin, each)), None):
            call.append(pin)
        else:
            calls.append([pin])
    return calls


def _is_sound(folder: Path, pin: Pin) -> bool:
    """A copy that is not is removed."""
    path = folder / pin.wheel
    if not (sound := path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest() == pin.sha256):
        path.unlink(missing_ok=True)
    return sound


def _download(folder: Path, call: list[Pin]) -> None:
    # pip, unlike a plain request, knows the user's index, proxy and certificates.
    options = "--quiet --no-input --disable-pip-version-check --retries 1 --no-deps --only-binary :all:"
    target = "--platform", call[0].platform, "--python-version", call[0].python, "--ignore-requires-python"
    command = [sys.executable, "-m", "pip", "download", *options.split(), *target, "--dest", str(folder)]
    requirements = [f"{pin.package}=={pin.version}" for pin in call]
    done = subprocess.run([*command, *requirements], capture_output=True, text=True, errors="replace")
    if done.returncode:
        said = done.stderr.strip().rpartition("\n")[2]
        raise BytewallError(
            f"cannot download {call[0].wheel}; are you offline? The stand-in data needs a package index "
            f"once. Without one, copy the wheels that the tables in {Path(__file__).parent} list "
            f"into {folder}. pip said: {said}"
        )
    if wrong := [pin.wheel for pin in call if not _is_sound(folder, pin)]:
        raise BytewallError(f"{wrong[0]}: your package index did not give the file with the pinned hash")
