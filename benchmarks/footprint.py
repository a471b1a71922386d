"""Start-up time and peak memory of the command line, each from a fresh process."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from pages import publish

from bytewall.corpus.files.pe import header_start
from bytewall.standin.trait import stand_in_folder

BYTEWALL = [sys.executable, "-m", "bytewall"]
ROWS = {}


def run(*command, runs=1, stdout=subprocess.DEVNULL):
    """The least seconds and the peak megabytes."""
    times = []
    for _ in range(runs):
        started = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=stdout)
        _, status, usage = os.wait4(process.pid, 0)
        times.append(time.perf_counter() - started)
        assert os.waitstatus_to_exitcode(status) in (0, 1), command
    return min(times), usage.ru_maxrss / 1024


def record(name, measured):
    ROWS[name] = {"Seconds": f"{measured[0]:.2f}", "Peak MB": f"{measured[1]:.0f}"}


def write_small_files(folder, count, program):
    rng, header, sections = np.random.default_rng(count), bytearray(program[:1096]), header_start(program) + 6
    header[sections : sections + 2] = bytes(2)  # or a scan would find them cut short
    for label, highest in (("benign", 256), ("malicious", 128)):
        (folder / label).mkdir(parents=True)
        for number in range(count // 2):
            (folder / label / str(number)).write_bytes(
                header + rng.integers(highest, size=3000, dtype=np.uint8).tobytes()
            )


def main():
    data = stand_in_folder()
    sample = sorted((data / "malicious").iterdir(), key=lambda path: path.stat().st_size)[140]
    record("`python -c 'import torch'`", run(sys.executable, "-c", "import torch", runs=5))
    record("`--help`", run(*BYTEWALL, "--help", runs=5))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        huge = folder / "huge.exe"
        with huge.open("wb") as file:
            while file.tell() < 1 << 30:
                file.writelines(path.read_bytes() for path in sorted((data / "benign").iterdir()))
        for arch in ("malconv", "certified"):
            model = folder / arch
            record(
                f"`train`, {arch}, 3 epochs",
                run(*BYTEWALL, "train", data, "--out", model, "--arch", arch, "--epochs", 3, "--quiet"),
            )
            record(f"`scan`, {arch}, one file", run(*BYTEWALL, "scan", model, sample, "--quiet", runs=5))
            record(f"`scan`, {arch}, a 1 GB bundle", run(*BYTEWALL, "scan", model, huge, "--quiet"))
        huge.unlink()
        for count in map(int, sys.argv[1:] or (27_832, 278_316)):
            corpus = folder / str(count)
            write_small_files(corpus, count, sample.read_bytes())
            options = "--arch", "malconv", "--method", "plain", "--epochs", 1, "--batch-size", 256, "--quiet"
            record(
                f"`train`, {count:,} files of 4 KB, 1 epoch",
                run(*BYTEWALL, "train", corpus, "--out", folder / f"m{count}", *options),
            )
            record(
                f"`scan`, {count:,} files of 4 KB",
                run(*BYTEWALL, "scan", folder / "malconv", corpus, "--quiet"),
            )
    publish("network-footprint", ROWS)


if __name__ == "__main__":
    main()
