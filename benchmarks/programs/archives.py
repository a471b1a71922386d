"""Reads the files of a wheel, an npm package, a Debian package or a conda package."""

import re
import shutil
import tarfile
import tempfile
import zipfile
from pathlib import Path

from programs.pins import fetch, filled, home, run

PROGRAMS = r"(?i)\.(exe|dll|pyd|node|e32)$"


def members(archive, pattern):
    """The contents, by path, of the files whose path matches the regular expression."""
    wanted = re.compile(pattern).search
    if archive.suffix == ".whl":
        with zipfile.ZipFile(archive) as wheel:
            return {name: wheel.read(name) for name in wheel.namelist() if wanted(name) and name[-1] != "/"}
    if archive.suffix == ".tgz":
        with tarfile.open(archive, "r|gz") as tar:
            return {
                each.name: tar.extractfile(each).read() for each in tar if each.isfile() and wanted(each.name)
            }
    with tempfile.TemporaryDirectory() as folder:
        unpack(archive, Path(folder))
        paths = {path.relative_to(folder).as_posix(): path for path in Path(folder).rglob("*")}
        return {
            name: path.read_bytes()
            for name, path in sorted(paths.items())
            if wanted(name) and path.is_file() and not path.is_symlink()
        }


def unpack(archive, folder):
    """Unpack a wheel, a Debian package or a conda package, without running its scripts."""
    if archive.suffix == ".whl":
        shutil.unpack_archive(archive, folder, "zip")
    elif archive.suffix == ".deb":
        run("dpkg-deb", "--extract", archive, folder)
    else:
        run("micromamba", "package", "extract", archive, folder)


def unpacked(*pins):
    """A cached folder with the files of these packages."""

    def fill(folder):
        for pin in pins:
            unpack(fetch(pin), folder)

    return filled(home() / "unpacked" / "-".join(pin.sha256[:8] for pin in pins), fill)


def pe_files(archive, pattern=""):
    found = members(archive, pattern or PROGRAMS)
    return {name: content for name, content in found.items() if _is_pe(content)}


def _is_pe(content):
    header = int.from_bytes(content[0x3C:0x40], "little")
    return content[:2] == b"MZ" and content[header : header + 4] == b"PE\0\0"
