"""The PE files of the pinned wheels, cached as class folders that any command takes as DATA.

They are harmless. "Malicious" only marks the files that hold a certain string.
"""

import hashlib
import os
import shutil
import zipfile
from collections.abc import Iterator
from pathlib import Path

import platformdirs
from filelock import FileLock

from bytewall.corpus.files.pe import refusal
from bytewall.corpus.labels.vocabulary import BENIGN, MALICIOUS
from bytewall.corpus.loading import load_corpus
from bytewall.corpus.sample import Sample
from bytewall.errors import BytewallError
from bytewall.standin import wheels

CACHE_VARIABLE = "BYTEWALL_CACHE"
LARGEST_FILE = 2_000_000
# For each labelling, the string that makes a file count as malicious.
MARKERS = {"cython": b"cython_runtime", "numpy": b"numpy.core.multiarray", "threads": b"PyEval_SaveThread"}
PACKAGES = "packages"

_SEPARATOR = "--"


def cache_folder() -> Path:
    return Path(os.environ.get(CACHE_VARIABLE) or platformdirs.user_cache_dir("bytewall")).absolute()


def stand_in_folder(labelling: str = "cython") -> Path:
    """A folder with `benign/` and `malicious/`, or with one sub-folder for each package if `PACKAGES`."""
    if labelling not in (*MARKERS, PACKAGES):
        raise BytewallError(f"unknown labelling {labelling!r}; choose from {', '.join([*MARKERS, PACKAGES])}")
    edition = hashlib.sha256(repr((wheels.pins(), MARKERS, LARGEST_FILE)).encode()).hexdigest()[:8]
    folder = cache_folder() / f"stand-in-{edition}" / labelling
    if not folder.is_dir():
        try:
            _build(folder, labelling)
        except OSError as error:
            raise BytewallError(
                f"{cache_folder()}: cannot cache the stand-in data here ({error.strerror}); "
                f"set {CACHE_VARIABLE} to another folder"
            ) from error
    return folder


def stand_in_samples(labelling: str = "cython") -> list[Sample]:
    """Distinct samples, labelled by one of `MARKERS`, or with their package for `PACKAGES`."""
    return load_corpus(stand_in_folder(labelling), families=labelling == PACKAGES).samples


def package_of(sample: Sample) -> str:
    return Path(sample.path).name.partition(_SEPARATOR)[0]


def _build(folder: Path, labelling: str) -> None:
    """The folder appears whole or not at all, however many processes ask for it at once."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(cache_folder() / "lock"):
        if folder.is_dir():
            return
        partial = folder.with_name(f".{labelling}.partial")
        shutil.rmtree(partial, ignore_errors=True)
        for package, name, content in _pe_files():
            if labelling == PACKAGES:
                label = package
            else:
                label = MALICIOUS if MARKERS[labelling] in content else BENIGN
            (partial / label).mkdir(parents=True, exist_ok=True)
            (partial / label / f"{package}{_SEPARATOR}{name}").write_bytes(content)
        partial.rename(folder)


def _pe_files() -> Iterator[tuple[str, str, bytes]]:
    """A runtime library that several packages bundle goes to the first."""
    seen = set()
    for pin in wheels.pins():
        with zipfile.ZipFile(wheels.fetch(pin, cache_folder() / "wheels")) as wheel:
            for member in wheel.infolist():
                if member.file_size >= LARGEST_FILE or refusal(content := wheel.read(member)):
                    continue
                if (digest := hashlib.sha256(content).digest()) not in seen:
                    seen.add(digest)
                    yield pin.package, member.filename.replace("/", "_"), content
