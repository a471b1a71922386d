"""Index, split and stream a generated corpus at a tenth of its size and in full, in each form.

    python benchmarks/corpus_scale.py [--files 278316]

The default is the size of the GreedyBlock paper's corpus. Files are 512 bytes, so that the cost for each
file shows; they take about 1.5 GB of temporary disk space. Each row is measured in a fresh process,
in CPU seconds over all threads, which leaves out waiting for the disk.
"""

import argparse
import hashlib
import multiprocessing
import random
import re
import struct
import tempfile
import time
import zipfile
from pathlib import Path

from pages import publish

from bytewall.corpus.loading import load_corpus
from bytewall.corpus.options import ReadOptions
from bytewall.corpus.splits import split

FORMS = {
    "class folders": "files",
    "labels by path": "paths.csv",
    "labels by hash": "hashes.csv",
    "zip": "all.zip",
}
HEADER = struct.pack("<2s58xI4s", b"MZ", 64, b"PE").ljust(504, b"\0")


def generate(folder: Path, count: int) -> None:
    paths, hashes = ["path,label"], ["sha256,label"]
    for label in "benign", "malicious":
        (folder / "files" / label).mkdir(parents=True)
    with zipfile.ZipFile(folder / "all.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for number in range(count):
            content = HEADER + number.to_bytes(8, "little")
            sha256 = hashlib.sha256(content).hexdigest()
            name = f"files/{['benign', 'malicious'][number % 2]}/{sha256}"
            (folder / name).write_bytes(content)
            archive.writestr(name, content)
            paths.append(f"{name},{number % 2}")
            hashes.append(f"{sha256},{number % 2}")
    (folder / FORMS["labels by path"]).write_text("\n".join(paths))
    (folder / FORMS["labels by hash"]).write_text("\n".join(hashes))


def peak_megabytes() -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def measure(source: Path, count: int) -> tuple[float, float, float, float]:
    """CPU seconds to index, to split and to read everything in random order, and megabytes added."""
    memory_before, start = peak_megabytes(), time.process_time()
    options = ReadOptions(samples=source.parent / "files" if source.name == FORMS["labels by hash"] else None)
    samples = load_corpus(source, options=options).samples
    indexed = time.process_time()
    split(samples, seed=0)
    was_split = time.process_time()
    random.Random(0).shuffle(samples)
    assert sum(len(sample.read()) for sample in samples) == 512 * count
    return (
        indexed - start,
        was_split - indexed,
        time.process_time() - was_split,
        peak_megabytes() - memory_before,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=278_316)
    total = parser.parse_args().files
    rows = {}
    with tempfile.TemporaryDirectory() as folder:
        generate(Path(folder), total)
        for form, name in FORMS.items():
            with multiprocessing.get_context("spawn").Pool(1) as process:
                *seconds, memory = process.apply(measure, (Path(folder, name), total))
            cells = [*(f"{each:.1f}" for each in seconds), f"{memory:.0f}"]
            rows[form] = dict(zip(("Index", "Split", "Read all, shuffled", "MB added"), cells, strict=True))
    publish("corpus-scale", rows)


if __name__ == "__main__":
    main()
