import hashlib
import os
import zipfile

import pytest

from bytewall.standin import cache, trait, wheels
from tests.imitations import MARKERS, make_pe


@pytest.fixture
def index(tmp_path, monkeypatch):
    """A folder of three pinned wheels of imitations. It is all that pip can reach, and the cache is empty."""
    folder = tmp_path / "index"
    folder.mkdir()
    pins = [_write_wheel(folder, name, number) for number, name in enumerate(["ash", "birch", "cedar"])]
    monkeypatch.setattr(wheels, "pins", lambda task: pins)
    monkeypatch.setenv(cache.CACHE_VARIABLE, str(tmp_path / "cache"))
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(folder))
    return folder


def _write_wheel(folder, name, number):
    path = folder / f"{name}-1.0-cp39-cp39-win32.whl"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as wheel:
        wheel.writestr(
            f"{name}-1.0.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n"
        )
        wheel.writestr(f"{name}-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nTag: cp39-cp39-win32\n")
        wheel.writestr(f"{name}/shared.dll", make_pe(999))
        wheel.writestr(f"{name}/large.dll", make_pe(number).ljust(trait.LARGEST_FILE, b"\0"))
        for module in range(22):
            marker = (
                trait.MARKERS["cython"] if module % 2 else MARKERS["benign"]
            ) + f"all about {name}".encode()
            wheel.writestr(f"{name}/lib/m{module}.pyd", make_pe(100 * number + module, marker=marker))
    return wheels.Pin(
        name, "1.0", "3.9", "win32", path.name, hashlib.sha256(path.read_bytes()).hexdigest(), "yes"
    )
