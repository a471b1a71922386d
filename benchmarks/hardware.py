"""MalConv on each kind of hardware that this machine has: a GPU, 16 cores, and 2 with and without VNNI.

Each is checked as it is timed: its scores must be those of fp32 on the CPU, training must repeat exactly, and
no quick path may have been given up. The manual keeps its rows for what this machine lacks.
"""

import argparse
import json
import logging
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import baselines
import speed
import torch
from pages import publish, published

from bytewall.attacks._attacks.catalogue import PAPER_FAMILIES
from bytewall.evaluation.evaluate import evaluate_samples
from bytewall.progress import log
from bytewall.standin.trait import stand_in_folder

AVX2 = {
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+bmi,+bmi2,+f16c,+popcnt,+lzcnt,+sse4.2",
}
GREEDY_BLOCK, CPU = speed.RUNS["MalConv, GreedyBlock"], torch.device("cpu")


class Strict(logging.Handler):
    def emit(self, record):
        if "slow" in record.getMessage():
            sys.exit(record.getMessage())


def check(settings, device):
    first, again = (speed.train(replace(settings, epochs=1), device)[0] for _ in range(2))
    assert all(map(torch.equal, first.scorer.parameters(), again.scorer.parameters())), (
        "training does not repeat"
    )
    speed.check_scores(first, speed.contents_of(stand_in_folder())[::25])


def unpadded_rates():
    return speed.unpadded_scan_rate(stand_in_folder(), CPU), speed.unpadded_training_rate(
        baselines.MalConv, CPU
    )


def processor():
    found = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return found[1] if found else platform.machine()


def on_cpu():
    """The baselines vary with the machine's load and the allocator's state, so they get the better of two."""
    before = unpadded_rates()
    check(GREEDY_BLOCK, CPU)
    detector, training = speed.train(GREEDY_BLOCK, CPU)
    wide = speed.train(replace(GREEDY_BLOCK, batch_size=32, epochs=6), CPU)[1]
    scanning = speed.scan_rate(detector, stand_in_folder(), repeats=2 * torch.get_num_threads())
    speed.check_scores(detector, speed.contents_of(stand_in_folder())[::25])
    plain_scanning, plain_training = map(max, before, unpadded_rates())

    def cell(ours, theirs):
        return f"{ours:,.0f} ({ours / theirs:.1f}x)"

    return {
        "Processor": processor(),
        "`scan`": cell(scanning, plain_scanning),
        "GreedyBlock, batch 8": cell(training, plain_training),
        "GreedyBlock, batch 32": cell(wide, plain_training),
    }


def on_cores(count, limits):
    """In a process of its own, because the libraries read their settings as they load."""
    finished = subprocess.run(
        [sys.executable, __file__, "--here"],
        env=os.environ | limits | {"OMP_NUM_THREADS": str(count)},
        preexec_fn=partial(os.sched_setaffinity, 0, sorted(os.sched_getaffinity(0))[:count]),
        stdout=subprocess.PIPE,
        check=True,
    )
    return json.loads(finished.stdout)


def on_cpus():
    """A processor with VNNI also stands in for one without, held to AVX2."""
    has_vnni = torch.cpu._is_vnni_supported()
    rows = {"2 cores without VNNI": on_cores(2, AVX2 if has_vnni else {})}
    if has_vnni:
        rows["2 cores with VNNI"] = on_cores(2, {})
    if len(os.sched_getaffinity(0)) >= 16:
        rows["16 cores"] = on_cores(16, {})
    return rows


GPU_JOBS = (
    "scores from memory, GB/s",
    "`scan` from cached files, GB/s",
    "training at batch 32, plain, GB/s",
    "training at batch 32, GreedyBlock, GB/s",
    "the paper's attacks on 100 targets, s",
)


def on_gpu(device, copies=10, steps=2000):
    """The files are repeated, so that starting up does not count for much."""
    for settings in speed.RUNS.values():
        check(settings, device)
    detector, contents = speed.train(GREEDY_BLOCK, device)[0], speed.contents_of(stand_in_folder())
    speed.check_scores(detector, contents[::5])
    figures = [copies * speed.megabytes(contents) / speed.seconds(lambda: detector.score(contents * copies))]
    with tempfile.TemporaryDirectory() as folder:
        for number in range(copies):
            shutil.copytree(stand_in_folder(), Path(folder, str(number)))
        figures.append(speed.scan_rate(detector, folder, repeats=copies, runs=1))
    for method in ("plain", "greedyblock"):
        figures.append(
            speed.train(
                replace(GREEDY_BLOCK, method=method, batch_size=32, epochs=3, min_epoch_steps=steps), device
            )[1]
        )
    attack = partial(
        evaluate_samples, detector, speed.stand_in_samples(), attacks=PAPER_FAMILIES, self_checks=False
    )
    return [*(f"{figure / 1e3:.2g}" for figure in figures), f"{speed.seconds(attack, 1):.1f}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--here", action="store_true", help="time this process's CPUs alone, and print JSON")
    log.addHandler(Strict())
    if parser.parse_args().here:
        print(json.dumps(on_cpu()))
        return
    if torch.cuda.is_available():
        name, figures = torch.cuda.get_device_name(), on_gpu(speed.choose_device("cuda"))
        publish("network-gpu", {job: {name: figure} for job, figure in zip(GPU_JOBS, figures, strict=True)})
    publish("network-cpus", published("network-cpus") | on_cpus())


if __name__ == "__main__":
    main()
