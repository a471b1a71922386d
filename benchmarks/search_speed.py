"""What proxies cost against the full suite, and what a second worker gains, on the stand-in corpus.

python benchmarks/search_speed.py proxies
python benchmarks/search_speed.py workers    # on an idle machine
"""

import argparse
import tempfile
import time
from pathlib import Path

import torch

from bytewall.corpus.splits import split
from bytewall.evaluation.evaluate import evaluate_samples
from bytewall.jobs.runner import JobRunner
from bytewall.search.grid import Grid
from bytewall.search.live import GridPool
from bytewall.search.proxies import PROXY_ITERATIONS, measure_proxies
from bytewall.search.work import Bench
from bytewall.standin.trait import stand_in_samples
from bytewall.training.settings import Settings
from bytewall.training.train import new_detector, train_on_splits

WARM_UP = Grid((0.02,), (0.2, 0.4), (0.1,), (1,))
TIMED = Grid((0.01, 0.03), (0.1, 0.3), (0.0, 0.05), (1, 2))


def seconds_of(function, *arguments, clock=time.perf_counter, **options):
    started = clock()
    function(*arguments, **options)
    return clock() - started


def time_proxies(detector, samples):
    """CPU time of both with their defaults, after a small run that loads the compiled kernels."""
    measure_proxies(detector, samples, targets=2)
    evaluate_samples(detector, samples, targets=2, iterations=2, self_checks=False)
    cheap = seconds_of(measure_proxies, detector, samples, clock=time.process_time)
    full = seconds_of(evaluate_samples, detector, samples, self_checks=False, clock=time.process_time)
    print(f"proxies {cheap:.2f} s, full suite {full:.2f} s: {cheap / full:.1%}", flush=True)


def time_workers(splits, workers):
    """Seconds to start and warm up, and then to train, inspect and attack 16 models."""

    def exhaust(grid):
        pool = GridPool(grid, Settings(arch="malconv", min_epoch_steps=50), runner, bench)
        pool.inspect(pool.candidates)
        pool.attack(pool.candidates)

    with tempfile.TemporaryDirectory() as folder, JobRunner(folder, {}, workers=workers) as runner:
        bench = Bench(splits, 15, 10, PROXY_ITERATIONS, 0, "cpu", Path(folder))
        warm_up, timed = seconds_of(exhaust, WARM_UP), seconds_of(exhaust, TIMED)
    print(f"{workers} worker(s): {timed:.1f} s, after {warm_up:.1f} s to start and warm up", flush=True)
    return timed


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["proxies", "workers"])
    what = parser.parse_args().what
    torch.set_num_threads(1)  # as on a worker
    splits = split(stand_in_samples(), seed=0)
    if what == "workers":
        print(f"two workers give {time_workers(splits, 1) / time_workers(splits, 2):.2f}x one")
        return
    for method in "greedyblock", "plain":
        training = train_on_splits(new_detector("malconv", 0, "cpu"), splits, Settings(method=method))
        print(method, end=": ")
        time_proxies(training.detector, splits.validation)


if __name__ == "__main__":
    main()
