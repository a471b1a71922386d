"""Train, inspect and attack all 375 models of the paper's grid on the stand-in corpus, and write the table
that `search_replay.py` reads. It takes about an hour of one core, and resumes if it is run again.

    python benchmarks/search_study.py WORK_FOLDER --table study.csv
"""

import argparse
import json
import logging
from pathlib import Path

import pandas as pd

from bytewall.attacks._attacks.catalogue import BUDGETS, attacks_named
from bytewall.corpus.splits import Splits, split
from bytewall.jobs.runner import JobRunner
from bytewall.outputs.claims import claim_file
from bytewall.progress import log
from bytewall.search.grid import read_grid, recipes
from bytewall.search.pools.architectures import Architecture, Architectures
from bytewall.search.pools.job_pools import GridPool
from bytewall.search.pools.work import SharedInputs
from bytewall.standin.trait import stand_in_samples
from bytewall.storage import write_atomically

ATTACKS = ("kreuk", "pool-aware", "disp", "ipr", "few-byte")
JOBS = ("train", "inspect", "attack")


def row(pool, candidate, records):
    """Rates are kept as `count/total`."""
    cells = candidate.settings | pool.proxies[candidate]
    for name, (count, total) in records[f"attack {candidate.name}"]["counts"].items():
        cells[name] = f"{count}/{total}"
    return cells | {
        f"{job}_cpu_seconds": round(records[f"{job} {candidate.name}"]["cpu_seconds"], 2) for job in JOBS
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--table", type=Path, required=True)
    parser.add_argument("--grid", type=Path)
    parser.add_argument("--epoch-steps", type=int, default=150)
    parser.add_argument("--targets", type=int, default=30)
    parser.add_argument("--iterations", type=int, default=20)
    parser.add_argument("--workers", type=int)
    options = parser.parse_args()
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)

    splits, parts = split(stand_in_samples(), seed=0), read_grid(options.grid, Architectures())
    grid = recipes(parts, [Architecture("malconv")], {"min_epoch_steps": options.epoch_steps})
    attack_options = {"attacks": attacks_named(ATTACKS), "budgets": BUDGETS, "seed": 0}
    attack_options |= {"targets": options.targets, "iterations": options.iterations}
    shared = SharedInputs(
        Splits(splits.train, splits.validation, []), attack_options, "cpu", options.folder.absolute()
    )
    fingerprint = {"grid": parts, "epoch_steps": options.epoch_steps, **attack_options, "attacks": ATTACKS}
    with (
        claim_file(options.table, overwrite=False),
        JobRunner(options.folder, fingerprint, workers=options.workers) as runner,
    ):
        pool = GridPool(grid, runner, shared)
        pool.inspect(pool.candidates)
        pool.attack(pool.candidates)
        jobs = (json.loads(path.read_bytes()) for path in options.folder.glob("jobs/*.job.json"))
        records = {job["key"]: job["result"] for job in jobs}
        rows = pd.DataFrame(row(pool, candidate, records) for candidate in pool.candidates)
        write_atomically(options.table, rows.to_csv(index=False, float_format="%.4g").encode())


if __name__ == "__main__":
    main()
