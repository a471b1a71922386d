"""Where the stand-in data is kept."""

import hashlib
import os
import shutil
from collections.abc import Callable
from pathlib import Path

import platformdirs
from filelock import FileLock

from bytewall.errors import BytewallError

CACHE_VARIABLE = "BYTEWALL_CACHE"


def cache_folder() -> Path:
    return Path(os.environ.get(CACHE_VARIABLE) or platformdirs.user_cache_dir("bytewall")).absolute()


def cached(name: str, recipe: object, build: Callable[[Path], None]) -> Path:
    """The folder that `build` fills. It appears whole or not at all, however many processes ask at once."""
    folder = cache_folder() / f"stand-in-{hashlib.sha256(repr(recipe).encode()).hexdigest()[:8]}" / name
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(cache_folder() / "lock"):
            if not folder.is_dir():
                partial = folder.with_name(f".{name}.partial")
                shutil.rmtree(partial, ignore_errors=True)
                partial.mkdir()
                build(partial)
                partial.rename(folder)
    except OSError as error:
        raise BytewallError(
            f"{cache_folder()}: cannot cache the stand-in data here ({error.strerror}); "
            f"set {CACHE_VARIABLE} to another folder"
        ) from error
    return folder
