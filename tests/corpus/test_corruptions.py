"""Seeded damage to PE files and archives, in a child process with capped memory and time."""

import bz2
import gzip
import json
import lzma
import random
import resource
import subprocess
import sys
import tempfile
import time
import zlib
from collections import Counter
from pathlib import Path

import pytest
import pyzipper

from bytewall import scan
from bytewall.corpus.files import pe
from bytewall.corpus.files.instructions import decode
from bytewall.corpus.files.walking import walk
from bytewall.corpus.indexing import Indexer
from bytewall.corpus.options import ReadOptions
from tests.corpus.packing import WRAPPERS, tarred, zipped
from tests.imitations import HEADERS_SIZE, make_pe
from tests.scanning.exact import detector_of

MEMORY_CAP = 2**30
EXTREMES = [b"\0\0\0\0", b"\xff\xff\xff\xff", b"\xff\xff\xff\x7f", b"\0\0\0\x80", b"\xff\xff", b"\1\0"]


def corrupt(original, rng, reach):
    data = bytearray(original)
    for _ in range(rng.choice([1, 1, 2, 8])):
        at = rng.randrange(min(reach, len(data)) + 1)
        match rng.randrange(8):
            case 0:
                del data[at:]
            case 1:
                data[at : at + rng.randrange(9)] = rng.randbytes(rng.randrange(9))
            case 2 | 3 | 4:
                extreme = rng.choice(EXTREMES)
                data[at : at + len(extreme)] = extreme
            case _:
                data[at : at + 1] = rng.randbytes(1)
    return bytes(data)


def damage_pe(seed, originals):
    rng = random.Random(seed)
    data = corrupt(rng.choice(originals), rng, HEADERS_SIZE)
    assert all(offset < len(data) for offset in pe.disarmed_offsets(data))
    assert all(0 <= section.start < section.stop <= len(data) for section in pe.sections(data))
    if code := decode(data):
        ends = code.offsets + code.lengths
        assert (ends[:-1] <= code.offsets[1:]).all() and ends[-1] <= len(data)
    return "refused" if pe.refusal(data) else "decoded" if code else "no code"


def damage_archive(seed, archives, path):
    rng = random.Random(seed)
    original = rng.choice(archives)
    path.write_bytes(corrupt(original, rng, len(original)))
    indexer = Indexer(ReadOptions(), accept_opcodes=False)
    samples = [content.labelled("benign") for content in indexer.index(walk([path]))]
    assert samples or indexer.problems, "a file vanished without a word"
    assert all(len(sample.read()) == sample.size for sample in samples)
    return "some skipped" if indexer.problems else "read"


def damage_nest(seed, archives, host, path):
    """Damage to one archive never hides the next without an error."""
    rng, known = random.Random(seed), make_pe(7, size=1024)
    first = corrupt(original := rng.choice(archives), rng, len(original))
    path.write_bytes(rng.choice([b"", host]) + first + rng.choice(list(WRAPPERS.values()))(known))
    verdicts = {each.verdict for each in scan(detector_of(known), path)}
    assert verdicts - {"benign"}, seed
    return "detected" if "malicious" in verdicts else "error"


def run(kind, count):
    originals = [make_pe(bits, size=2048, bits=bits) for bits in (32, 64)]
    files = {"a/1.exe": originals[0], "é" * 60: originals[1]}
    archives = [compress(originals[0]) for compress in (gzip.compress, zlib.compress, bz2.compress)]
    archives += [lzma.compress(originals[0], preset=0), zipped(files), zipped(files, "infected")]
    archives += [zipped(files, compression=method) for method in (pyzipper.ZIP_BZIP2, pyzipper.ZIP_LZMA)]
    archives += [tarred(files)[:7168], tarred(files, "gz"), zipped({"z": zipped(files)}, compression=0)]
    outcomes, slowest = Counter(), 0
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(count):
            start = time.process_time()
            path = Path(folder, str(seed))
            if kind == "nest":
                outcomes[damage_nest(seed, archives, originals[0], path)] += 1
            else:
                outcomes[
                    damage_pe(seed, originals) if kind == "pe" else damage_archive(seed, archives, path)
                ] += 1
            slowest = max(slowest, time.process_time() - start)
    return {"outcomes": outcomes, "slowest": slowest}


@pytest.mark.skipif(sys.platform != "linux", reason="the memory cap needs Linux")
@pytest.mark.parametrize(
    ("kind", "count", "expected"),
    [
        ("pe", 4000, {"refused", "decoded", "no code"}),
        ("archive", 3000, {"some skipped", "read"}),
        ("nest", 600, {"detected", "error"}),
    ],
)
def test_corruptions_never_crash_hang_or_exhaust_memory(kind, count, expected):
    command = [sys.executable, "-m", "tests.corpus.test_corruptions", kind, str(count)]
    child = subprocess.run(
        command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=120
    )
    assert (child.returncode, child.stderr) == (0, "")
    report = json.loads(child.stdout)
    assert report["outcomes"].keys() == expected
    assert report["slowest"] < 2


if __name__ == "__main__":
    # On top of what the imports have reserved, which grows with the number of cores.
    reserved = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (reserved + MEMORY_CAP, reserved + MEMORY_CAP))
    print(json.dumps(run(sys.argv[1], int(sys.argv[2]))))
