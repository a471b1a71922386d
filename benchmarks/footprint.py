"""Start-up time and peak memory of the command line, each from a fresh process."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from bytewall.standin.trait import stand_in_folder

BYTEWALL = [sys.executable, "-m", "bytewall"]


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


def show(name, measured):
    print(f"| {name} | {measured[0]:.2f} s | {measured[1]:.0f} MB |", flush=True)


def write_small_files(folder, count, header):
    rng = np.random.default_rng(count)
    for label, highest in (("benign", 256), ("malicious", 128)):
        (folder / label).mkdir(parents=True)
        for number in range(count // 2):
            (folder / label / str(number)).write_bytes(
                header + rng.integers(highest, size=3000, dtype=np.uint8).tobytes()
            )


def main():
    data = stand_in_folder()
    sample = sorted((data / "malicious").iterdir(), key=lambda path: path.stat().st_size)[140]
    print("| Command | Time | Peak memory |\n|---|---|---|")
    show("`python -c 'import torch'`", run(sys.executable, "-c", "import torch", runs=5))
    show("`--help`", run(*BYTEWALL, "--help", runs=5))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        huge = folder / "huge.exe"
        with huge.open("wb") as file:
            while file.tell() < 1 << 30:
                file.writelines(path.read_bytes() for path in sorted((data / "benign").iterdir()))
        for arch in ("malconv", "certified"):
            model = folder / arch
            show(
                f"`train`, {arch}, 3 epochs",
                run(*BYTEWALL, "train", data, "--out", model, "--arch", arch, "--epochs", 3, "--quiet"),
            )
            show(f"`scan`, {arch}, one file", run(*BYTEWALL, "scan", model, sample, "--quiet", runs=5))
            show(f"`scan`, {arch}, a 1 GB file", run(*BYTEWALL, "scan", model, huge, "--quiet"))
        huge.unlink()
        for count in map(int, sys.argv[1:] or (27_832, 278_316)):
            corpus = folder / str(count)
            write_small_files(corpus, count, sample.read_bytes()[:1096])
            options = "--arch", "malconv", "--method", "plain", "--epochs", 1, "--batch-size", 256, "--quiet"
            show(
                f"`train`, {count:,} files of 4 KB, 1 epoch",
                run(*BYTEWALL, "train", corpus, "--out", folder / f"m{count}", *options),
            )
            show(
                f"`scan`, {count:,} files of 4 KB",
                run(*BYTEWALL, "scan", folder / "malconv", corpus, "--quiet"),
            )


if __name__ == "__main__":
    main()
