"""The one-trait task, cached as class folders that any command takes as DATA.

The files are harmless. "Malicious" only marks those that hold a certain string.
"""

import hashlib
import zipfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from bytewall.corpus.files.pe import refusal
from bytewall.corpus.labels.vocabulary import BENIGN, MALICIOUS
from bytewall.corpus.loading import load_corpus
from bytewall.corpus.sample import Sample
from bytewall.errors import BytewallError
from bytewall.standin import wheels
from bytewall.standin.cache import cache_folder, cached

LARGEST_FILE = 2_000_000
# For each labelling, the string that makes a file count as malicious.
MARKERS = {"cython": b"cython_runtime", "numpy": b"numpy.core.multiarray", "threads": b"PyEval_SaveThread"}

_SEPARATOR = "--"


def stand_in_folder(labelling: str = "cython") -> Path:
    """A folder with `benign/` and `malicious/`."""
    if labelling not in MARKERS:
        raise BytewallError(f"unknown labelling {labelling!r}; choose from {', '.join(MARKERS)}")
    return cached(labelling, (wheels.pins("trait"), MARKERS, LARGEST_FILE), partial(_build, labelling))


def stand_in_samples(labelling: str = "cython") -> list[Sample]:
    return load_corpus(stand_in_folder(labelling)).samples


def package_of(sample: Sample) -> str:
    return Path(sample.path).name.partition(_SEPARATOR)[0]


def _build(labelling: str, folder: Path) -> None:
    for package, name, content in _pe_files():
        label = MALICIOUS if MARKERS[labelling] in content else BENIGN
        (folder / label).mkdir(exist_ok=True)
        (folder / label / f"{package}{_SEPARATOR}{name}").write_bytes(content)


def _pe_files() -> Iterator[tuple[str, str, bytes]]:
    """A runtime library that several packages bundle goes to the first."""
    seen, pins = set(), wheels.pins("trait")
    for pin, path in zip(pins, wheels.fetch(pins, cache_folder() / "wheels"), strict=True):
        with zipfile.ZipFile(path) as wheel:
            for member in wheel.infolist():
                if member.file_size >= LARGEST_FILE or refusal(content := wheel.read(member)):
                    continue
                if (digest := hashlib.sha256(content).digest()) not in seen:
                    seen.add(digest)
                    yield pin.package, member.filename.replace("/", "_"), content
