"""Builds the bundled goodware set from the pinned packages in programs/goodware.tsv.

It keeps the strings that two packages share, and all those of runtimes. A program's own strings stay out, so
a public tool can still be learnt if a user calls it malicious. Each commit of the set adds 20 MB to the
repository, so rebuild it rarely.
"""

import hashlib
from functools import cache
from pathlib import Path

import numpy as np
import safetensors.numpy
from programs import goodware_packages

from bytewall.rules import extraction, traits
from bytewall.rules.goodware import BUNDLED
from bytewall.rules.goodware.bloom import filter_of
from bytewall.rules.goodware.counting import KeyCounter
from bytewall.rules.goodware.sets import write_set
from bytewall.rules.traits.examples import Examples, joined, package_examples
from bytewall.standin.cache import cache_folder
from bytewall.storage import write_atomically

PACKAGES_THAT_SHARE = 2
MOST_BYTES = 25_000_000
_KEYS_PER_WORD = 7.75  # of the Bloom filter: the fewest that fit the limit
_CAPACITY = 1 << 28  # more than there are, so that the counts are exact
_STRING_CODE = [Path(extraction.__file__).with_name("extraction_kernels.py")]
_EXAMPLE_CODE = [Path(traits.__file__).with_name(f"{name}.py") for name in ("examples", "kernels", "words")]
_EXAMPLE_CODE += [Path(__file__)]


def chunks_of(path):
    with open(path, "rb") as file:
        yield from iter(lambda: file.read(extraction.CHUNK_BYTES), b"")


def cache_path(packages, code):
    """It changes with the packages' files, and with the code that reads them."""
    files = sorted((each.name, each.whole, path.stat().st_size) for each in packages for path in each.files)
    digest = hashlib.sha256(b"".join([repr(files).encode(), *map(Path.read_bytes, code)]))
    return cache_folder() / "goodware-sets" / digest.hexdigest()[:24]


def cached(package, code, compute):
    if not (path := cache_path([package], code)).exists():
        write_atomically(path, safetensors.numpy.save(compute(package)))
    return safetensors.numpy.load_file(path)


def keys_in(package):
    keys = np.concatenate(
        [each.keys for path in package.files for each in extraction.extract(chunks_of(path))]
    )
    return {"keys": np.unique(keys, return_counts=True)[0]}  # asking for counts makes NumPy sort


def examples_in(package):
    """Programs that were built with a package are unrelated, so they count as up to twelve more packages."""
    built = [path for path in package.files if path.parent.name == "built"]
    parts = [[path for path in package.files if path not in built], *(built[at::12] for at in range(12))]
    return joined(package_examples(map(chunks_of, part)) for part in parts).arrays()


def build(packages, out):
    counter = KeyCounter(_CAPACITY)
    for package in packages:
        counter.add(
            cached(package, _STRING_CODE, keys_in)["keys"], PACKAGES_THAT_SHARE if package.whole else 1
        )
    keys = counter.keys(PACKAGES_THAT_SHARE)
    examples = joined(Examples.restore(cached(each, _EXAMPLE_CODE, examples_in)) for each in packages)
    write_set(out, filter_of(keys, _KEYS_PER_WORD), examples)
    return len(keys)


@cache
def all_packages():
    return [each for each in goodware_packages() if each.files]


def goodware_without(packages=(), toolchains=()):
    """A value for `train(..., goodware=...)`: the bundled set as it would be without these."""
    kept = [each for each in all_packages() if each.name not in packages and each.toolchain not in toolchains]
    if not (path := cache_path(kept, [*_STRING_CODE, *_EXAMPLE_CODE]).with_suffix(".goodware")).exists():
        build(kept, path)
    return "none", str(path)


def for_wheel_tasks():
    """PyInstaller is a toolchain, but also a package of the many-family task."""
    return goodware_without(packages=["pyinstaller"])


if __name__ == "__main__":
    packages = all_packages()
    strings, files = build(packages, BUNDLED), [path for each in packages for path in each.files]
    print(
        f"{strings:,} strings in {BUNDLED.stat().st_size / 1e6:.1f} MB, from {len(files):,} files of "
        f"{len(packages)} packages ({sum(path.stat().st_size for path in files) / 1e9:.1f} GB)"
    )
    if BUNDLED.stat().st_size > MOST_BYTES:
        raise SystemExit("the set is over its limit of 25 MB")
