"""Harmless Windows programs from pinned public packages: the goodware corpus, and the toolchain task.

They are fetched or built on first use, kept in Bytewall's cache, and never run. That takes Debian on x86-64
with npm and micromamba. No package is in both the goodware and a task, apart from the toolchains themselves.

Each row of the three tables pins one archive. In goodware.tsv, `files` is a regular expression for the paths
to take (all programs, if it is empty), and `megabytes` is their limit. In toolchains.tsv, `files` is the path
of the program, unless the program is built around the package. tools.tsv has what the builders need.
After changing a builder, `files` or `megabytes`, delete that package's folder from the cache.
"""

import hashlib
import re
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from programs import archives, frozen, golang, installers, packed, pascal
from programs.pins import fetch, filled, home, table

_LARGEST = 40_000_000
_BUILDERS = {"nsis": installers, "pyinstaller": frozen}
# Two packages of unrelated programs, so that they share nothing but the packer's stubs.
_PACKED = {"upx-a": ("distlib", "libz-mingw-w64"), "upx-b": ("7zip-bin", "libgpg-error-mingw-w64-dev")}


@dataclass(frozen=True)
class Package:
    toolchain: str
    name: str
    whole: bool  # a runtime: all its bytes are common software, even if no other package shares them
    files: list[Path]


@dataclass(frozen=True)
class Program:
    path: Path
    toolchain: str
    package: str
    version: str
    release: int  # 0 is the package's oldest


def goodware_packages():
    packages, root = {}, home() / "goodware"

    def add(toolchain, name, whole, release, fill):
        package = packages.setdefault(name, Package(toolchain, name, whole, []))
        package.files.extend(sorted(filled(root / toolchain / name / release, fill).iterdir()))

    for row, pin in table("goodware"):
        fill = partial(_extract_some, pin, row["files"], int(row["megabytes"]) * 1_000_000)
        add(
            row["toolchain"], row["package"], row["whole"] == "yes", f"{_version(pin)}-{pin.sha256[:6]}", fill
        )
    for name, builder in _BUILDERS.items():
        add(name, name, True, "built", builder.goodware)
    add("go", "go-runtime", True, "built", golang.goodware)
    for name, sources in _PACKED.items():
        files = [path for source in sources for path in packages[source].files]
        add("other", name, False, "built", partial(packed.goodware, files))
    return list(packages.values())


@cache
def toolchain_files():
    programs = []
    for row, pin in table("toolchains"):
        toolchain, package, release, version = (
            row["toolchain"],
            row["package"],
            int(row["release"]),
            _version(pin),
        )
        if toolchain in _BUILDERS:
            fill = partial(_BUILDERS[toolchain].wrap, package, release, pin)
        elif toolchain == "pascal":
            fill, version = partial(pascal.compile_example, row["files"], release), f"build-{release}"
        else:
            fill = partial(_extract_one, pin, row["files"])
        (path,) = filled(home() / "toolchains" / toolchain / package / version, fill).iterdir()
        programs.append(Program(path, toolchain, package, version, release))
    return programs


def _version(pin):
    """Without Debian's epoch."""
    return pin.version.rpartition(":")[2]


def _extract_one(pin, member, folder):
    (content,) = archives.pe_files(fetch(pin), f"^{re.escape(member)}$").values()
    (folder / Path(member).name).write_bytes(content)


def _extract_some(pin, pattern, budget, folder):
    """As many files as fit. They go by a hash of their name, so that packages pick the same libraries."""
    files = archives.pe_files(fetch(pin), pattern)
    for member in sorted(files, key=lambda path: (hashlib.sha256(Path(path).name.encode()).digest(), path)):
        if len(content := files[member]) <= min(budget, _LARGEST):
            budget -= len(content)
            (folder / f"{hashlib.sha256(content).hexdigest()[:8]}-{Path(member).name}").write_bytes(content)
