"""The many-family task. The files are harmless: a package plays a family, and its releases the variants.

Half of the packages, drawn by hash, play the malicious part. Bundled DLLs are benign wherever they come
from, as runtimes are in real collections.
"""

import csv
import hashlib
import io
import json
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path, PurePosixPath

from bytewall.corpus.labels.vocabulary import BENIGN, MALICIOUS, TEST, TRAIN, VALIDATION
from bytewall.standin import wheels
from bytewall.standin.cache import cache_folder, cached
from bytewall.storage import write_atomically

_SIZES = range(4001, 2_000_000)
_FAMILY_SIZES, _MOST_RELEASES = range(3, 46), 6
_RUNTIME = "/dll"
_LISTING = "files.json"


def family_labels(draw: str, *, demo: bool = False) -> Path:
    """A label file with the columns path, label, family, split and built. `draw` decides the labels."""
    pins = [pin for pin in wheels.pins("family") if pin.demo == "yes" or not demo]
    folder = cached("families", pins, partial(_build, pins))
    table = io.StringIO()
    writer = csv.writer(table)
    writer.writerow(["path", "label", "family", "split", "built"])
    for path, family, split, built in json.loads((folder / _LISTING).read_text("utf-8")):
        is_malicious = _hash(draw + family) % 2 and not family.endswith(_RUNTIME)
        writer.writerow([path, MALICIOUS if is_malicious else BENIGN, family, split, built])
    write_atomically(labels := folder / f"labels-{draw}.csv", table.getvalue().encode())
    return labels


def _hash(text: str) -> int:
    return int(hashlib.sha256(text.encode()).hexdigest(), 16)


def _build(pins: list[wheels.Pin], folder: Path) -> None:
    (folder / "pe").mkdir()
    found: dict[str, tuple[str, str, str]] = {}  # each file's family, module and date
    packages = defaultdict(set)
    for package, member, content in _pe_files(pins):
        path = f"pe/{hashlib.sha256(content).hexdigest()}"
        (folder / path).write_bytes(content)
        packages[path].add(package)
        family = package + _RUNTIME * member.filename.lower().endswith(".dll")
        module = PurePosixPath(member.filename).name.split(".")[0]
        found.setdefault(path, (family, module, "{:04}-{:02}-{:02}".format(*member.date_time)))

    families: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for path, (family, module, _) in found.items():
        if len(packages[path]) == 1:
            families[family][module].append(path)
    rows = [
        (path, family, split, found[path][2])
        for family, modules in families.items()
        for path, split in _dealt(family, modules)
    ]
    for path in found.keys() - {row[0] for row in rows}:
        (folder / path).unlink()
    (folder / _LISTING).write_text(json.dumps(rows), "utf-8")


def _pe_files(pins: list[wheels.Pin]) -> Iterator[tuple[str, zipfile.ZipInfo, bytes]]:
    pins = sorted(pins, key=lambda pin: pin.wheel)
    for pin, path in zip(pins, wheels.fetch(pins, cache_folder() / "wheels"), strict=True):
        with zipfile.ZipFile(path) as wheel:
            for member in wheel.infolist():
                is_program = member.filename.lower().endswith((".pyd", ".dll", ".exe"))
                if is_program and member.file_size in _SIZES and (content := wheel.read(member))[:2] == b"MZ":
                    yield pin.name, member, content


def _dealt(family: str, modules: dict[str, list[str]]) -> list[tuple[str, str]]:
    """A family's files with their splits. Modules that every release has come first."""
    kept: list[str] = []
    for module in sorted(modules, key=lambda name: (-min(3, len(modules[name])), _hash(name))):
        if len(kept) < _FAMILY_SIZES[-1]:
            kept += modules[module][:_MOST_RELEASES]
    if len(kept) < _FAMILY_SIZES[0]:
        return []
    splits = [TEST, TRAIN, TRAIN, VALIDATION, TRAIN]
    if len(kept) == _FAMILY_SIZES[0]:
        splits = [(TEST, VALIDATION)[_hash(family + "v") % 2], TRAIN, TRAIN]
    return [(path, splits[index % len(splits)]) for index, path in enumerate(sorted(kept))]
