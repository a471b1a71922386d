"""Twelve monthly updates of rules on the many-family task, each beside training afresh on all files so far.

The first model learns the older half of the files, by build date. The rest arrive in twelve equal batches,
with the troubles of a real feed: wrong labels, repeats, infected copies of old benign files, and reports of
the benign files that the model flags. Both ways get the same files and labels. Rates are on the task's test
files, which neither learns from, by their true labels.
"""

import argparse
import csv
import logging
import random
import shutil
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from build_goodware import for_wheel_tasks
from pages import publish

import bytewall
from bytewall.standin.families import family_labels

MONTHS, WRONG_SHARE, REPEATED_SHARE = 12, 0.02, 0.1
INFECTED_MONTHS, INFECTED_FILES, PAYLOAD_BYTES = (3, 6, 9), 3, 4096


@dataclass(frozen=True)
class File:
    path: str
    label: str  # the true one
    family: str
    split: str
    built: str
    is_mislabelled: bool = False

    @property
    def malicious(self):
        return self.label == "malicious"

    def row(self):
        label = "malicious" if self.malicious != self.is_mislabelled else "benign"
        return self.path, label, self.family, self.split, self.built


class Year:
    def __init__(self, draw, scratch):
        labels, self.scratch, self.rng = family_labels(draw), scratch, random.Random(draw)
        with labels.open(newline="") as table:
            files = [
                File(**row | {"path": str(labels.parent / row["path"])}) for row in csv.DictReader(table)
            ]
        self.test = [each for each in files if each.split == "test"]
        dated = sorted(set(files) - set(self.test), key=lambda each: (each.built, each.path))
        self.given = dated[: len(dated) // 2]
        self.batches = [list(each) for each in np.array_split(dated[len(dated) // 2 :], MONTHS)]
        self.payload, self.goodware = self.rng.randbytes(PAYLOAD_BYTES), for_wheel_tasks()
        self.reported, self.hosts = [], []

    def arrivals(self, month, model):
        """The month's files with the repeats, and a folder of its reported false positives."""
        new = [
            replace(each, is_mislabelled=self.rng.random() < WRONG_SHARE) for each in self.batches[month - 1]
        ]
        alerts = alerts_of(model, new)
        reported = [
            each for each in new if each.path in alerts and not (each.malicious or each.is_mislabelled)
        ]
        new = [replace(each, split="train") if each in reported else each for each in new]
        if month in INFECTED_MONTHS:
            new += [self.infected_copy(new[-1].built) for _ in range(INFECTED_FILES)]
        (reports := self.scratch / f"reports-{month}").mkdir()
        for each in reported:
            shutil.copy(each.path, reports)
        repeats = self.rng.sample(self.given, round(REPEATED_SHARE * len(new)))
        self.given, self.reported = self.given + new, self.reported + reported
        return new + repeats, reports

    def infected_copy(self, built):
        """A benign training file with random bytes appended, the same for every copy."""
        clean = (each for each in self.given if each.row()[1] == each.label == "benign")
        host = self.rng.choice([each for each in clean if each.split == "train" and each not in self.hosts])
        self.hosts.append(host)
        path = self.scratch / f"infected-{len(self.hosts)}"
        path.write_bytes(Path(host.path).read_bytes() + self.payload)
        return File(str(path), "malicious", "infector", "train", built)

    def labels(self, rows):
        with (path := self.scratch / "labels.csv").open("w", newline="") as table:
            csv.writer(table).writerows([("path", "label", "family", "split", "date"), *rows])
        return path

    def train(self, name, files, **options):
        started = time.process_time()
        labels = self.labels(map(File.row, files))
        result = bytewall.train(labels, self.scratch / name, goodware=self.goodware, **options)
        return result, time.process_time() - started

    def train_afresh(self, month):
        return self.train(f"afresh-{month}", [*self.given, *self.test])


def alerts_of(model, files):
    """By path, the rule that flags the file."""
    verdicts = bytewall.scan(model, [each.path for each in files])
    return {each.path: each.rule for each in verdicts if each.verdict == "malicious"}


def one_month(year, month, earlier):
    """The updated model, and the month's figures."""
    files, reports = year.arrivals(month, earlier)
    options = {"start_from": earlier, "false_positives": reports, "hold_out": 0}
    updated, update_seconds = year.train(f"updated-{month}", files, **options)
    afresh, afresh_seconds = year.train_afresh(month)

    known = [*year.given, *year.test]
    before, after, fresh = (alerts_of(model, known) for model in (earlier, updated.model, afresh.model))
    lost = {each.path for each in known if each.malicious and each.path in before.keys() - after.keys()}
    truth = year.labels(replace(each, is_mislabelled=False).row() for each in known)
    named = bytewall.compare([earlier, updated.model], truth).newly_missed
    changed = {each.family for each in files}
    steady = [each.path for each in known if each.family not in changed and each.path in before]

    def rate(alerts, malicious):
        return np.mean([each.path in alerts for each in year.test if each.malicious == malicious])

    def flagged(files):
        return sum(each.path in after for each in files)

    return updated.model, {
        "TPR": rate(after, True),
        "TPR afresh": rate(fresh, True),
        "FPR": rate(after, False),
        "FPR afresh": rate(fresh, False),
        "Promised FPR": updated.calibrated_fpr,
        "Promised afresh": afresh.calibrated_fpr,
        "Size, times afresh": updated.model.stat().st_size / afresh.model.stat().st_size,
        "CPU time, times afresh": update_seconds / afresh_seconds,
        "Alerts that keep their name": np.mean([after.get(path) == before[path] for path in steady]),
        "Reported so far": len(year.reported),
        "Reported files flagged": flagged(year.reported),
        "Clean originals flagged": flagged(year.hosts),
        "Infected files missed": sum(each.family == "infector" and each.path not in after for each in known),
        "Detections lost": len(lost),
        "Lost, and not named by `compare`": len(lost.difference(named)),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draw", default="a")
    parser.add_argument("--months", type=int, default=MONTHS, help="stop after so many")
    options, rows = parser.parse_args(), {}
    logging.getLogger("bytewall").setLevel(logging.ERROR)  # every doubted label would be named
    with tempfile.TemporaryDirectory() as folder:
        year = Year(options.draw, Path(folder))
        model = year.train_afresh(0)[0].model
        for month in range(1, options.months + 1):
            model, figures = one_month(year, month, model)
            rows[f"month {month}"] = row = {
                name: value if isinstance(value, int) else f"{value:.3f}" for name, value in figures.items()
            }
            print(month, row, flush=True)
    malicious = sum(each.malicious for each in year.test)
    print(f"The test files are {malicious} malicious and {len(year.test) - malicious} benign ones.")
    publish("year", rows)


if __name__ == "__main__":
    main()
