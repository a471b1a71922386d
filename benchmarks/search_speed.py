"""What proxies cost against the full suite, and what a second worker gains, on the stand-in corpus.

python benchmarks/search_speed.py proxies
python benchmarks/search_speed.py workers    # on an idle machine
"""

import argparse
import tempfile
import time
from pathlib import Path

import torch
from search_study import ATTACKS

from bytewall.attacks._attacks.catalogue import BUDGETS, attacks_named
from bytewall.corpus.splits import split
from bytewall.evaluation.evaluate import evaluate_samples
from bytewall.jobs.runner import JobRunner
from bytewall.networks.training.settings import NetworkSettings
from bytewall.search.grid import recipes
from bytewall.search.pools.architectures import Architecture
from bytewall.search.pools.job_pools import GridPool
from bytewall.search.pools.work import SharedInputs
from bytewall.search.proxies import measure_proxies
from bytewall.standin.trait import stand_in_samples
from bytewall.training.train import new_detector, train_on_splits

ATTACK_OPTIONS = {
    "attacks": attacks_named(ATTACKS),
    "budgets": BUDGETS,
    "targets": 15,
    "iterations": 10,
    "seed": 0,
}
WARM_UP = {"budget": [0.02], "dense_dropout": [0.2, 0.4], "input_dropout": [0.1], "epochs": [1]}
TIMED = {"budget": [0.01, 0.03], "dense_dropout": [0.1, 0.3], "input_dropout": [0.0, 0.05], "epochs": [1, 2]}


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

    def exhaust(grid, folder):
        folder.mkdir()
        shared = SharedInputs(splits, ATTACK_OPTIONS, "cpu", folder)
        pool = GridPool(recipes([grid], [Architecture("malconv")], {"min_epoch_steps": 50}), runner, shared)
        pool.inspect(pool.candidates)
        pool.attack(pool.candidates)

    with tempfile.TemporaryDirectory() as folder, JobRunner(None, {}, workers=workers) as runner:
        warm_up, timed = (
            seconds_of(exhaust, WARM_UP, Path(folder, "warm")),
            seconds_of(exhaust, TIMED, Path(folder, "timed")),
        )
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
        training = train_on_splits(new_detector("malconv", 0, "cpu"), splits, NetworkSettings(method=method))
        print(method, end=": ")
        time_proxies(training.detector, splits.validation)


if __name__ == "__main__":
    main()
