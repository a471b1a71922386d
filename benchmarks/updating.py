"""Decay, and what an update recovers, on the many-family task as its files' build dates order it.

A model learns the files built before 2026. What it loses on later files is measured from its TPR on test
files of its own time. It is updated with the files of January to November, and tested on a fifth of those
months' files, which it is not given, and on all of December's.
"""

import argparse
import csv
import tempfile
import time
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
from build_goodware import for_wheel_tasks
from pages import publish

import bytewall
from bytewall.standin.families import family_labels

UPDATE_FROM, UPDATE_BEFORE = "2026-01", "2026-12"
FIRST, OWN_TIME, MONTHS = "the first model", "before 2026", "January to November"


class Draw:
    def __init__(self, name, scratch):
        labels, self.scratch = family_labels(name), scratch
        with labels.open(newline="") as file:
            rows = [row | {"path": str(labels.parent / row["path"])} for row in csv.DictReader(file)]
        self.old = [row for row in rows if row["built"] < UPDATE_FROM]
        months = [row for row in rows if UPDATE_FROM <= row["built"] < UPDATE_BEFORE]
        self.new = [row | {"split": "train"} for row in months if row["split"] != "test"]
        self.tests = {
            OWN_TIME: [row for row in self.old if row["split"] == "test"],
            MONTHS: [row for row in months if row["split"] == "test"],
            "December": [row for row in rows if row["built"] >= UPDATE_BEFORE],
        }

    def labels(self, rows):
        with (path := self.scratch / "labels.csv").open("w", newline="") as file:
            csv.writer(file).writerow(["path", "label", "family", "split", "date"])
            csv.writer(file).writerows(row.values() for row in rows)
        return path

    def train(self, name, rows, **options):
        if options.get("arch") == "rules":  # an update inherits it
            options["goodware"] = for_wheel_tasks()
        started = time.process_time()
        model = bytewall.train(self.labels(rows), self.scratch / name, **options).model
        return model, time.process_time() - started


def flagged_by(model, paths):
    return {each.path for each in bytewall.scan(model, paths) if each.verdict == "malicious"}


def measure(draw, architecture):
    """By model, its figures by column."""
    models = {FIRST: draw.train("first", draw.old, arch=architecture)}
    first = models[FIRST][0]
    reported = flagged_by(first, [row["path"] for row in draw.new if row["label"] == "benign"])
    lean = [row for row in draw.new if row["label"] == "malicious" or row["path"] in reported]
    models["updated with the new files"] = draw.train("updated", draw.new, start_from=first)
    if architecture == "rules":
        models["updated with no benign files but the false positives"] = draw.train(
            "lean", lean, start_from=first
        )
    models["trained afresh on old and new files"] = draw.train(
        "afresh", [*draw.old, *draw.new], arch=architecture
    )

    files, figures = {name: model for name, (model, _) in models.items()}, defaultdict(dict)
    for period, rows in draw.tests.items():
        compared = bytewall.compare(files, draw.labels(rows)).models
        for each in compared:
            figures[each.model] |= {f"TPR, {period}": each.tpr, f"FPR, {period}": each.fpr}
            if period == "December":
                figures[each.model]["TPR at 5% FPR, December"] = each.tpr_at["0.05"]
    for name, (model, seconds) in models.items():
        figures[name] |= {"Reported files flagged": len(flagged_by(model, reported)), "CPU seconds": seconds}
    known = {row["family"] for row in (*draw.old, *draw.new)}
    unknown = [row["family"] not in known for row in draw.tests["December"] if row["label"] == "malicious"]
    print(f"{np.mean(unknown):.2f} of December's malicious files are of families that no model was given")
    return figures


def write_reports(draw, folder):
    labels = draw.labels([row for rows in draw.tests.values() for row in rows])
    results = {
        "decay": bytewall.evaluate(draw.scratch / "first", labels, attacks="none"),
        "update": bytewall.compare([draw.scratch / "first", draw.scratch / "updated"], labels),
    }
    for name, result in results.items():
        bytewall.write_report(replace(result, stand_in=True), folder / name, overwrite=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", default="a,b,c")
    parser.add_argument("--arch", default="rules")
    parser.add_argument("--reports", type=Path, help="write the decay charts and the comparisons here")
    options, figures = parser.parse_args(), defaultdict(lambda: defaultdict(list))
    for name in options.draws.split(","):
        with tempfile.TemporaryDirectory() as folder:
            for model, row in measure(draw := Draw(name, Path(folder)), options.arch).items():
                print(
                    name, model, {column: round(float(value), 3) for column, value in row.items()}, flush=True
                )
                for column, value in row.items():
                    figures[model][column].append(value)
            if options.reports:
                write_reports(draw, options.reports / name)
    means = {
        model: {column: np.mean(values) for column, values in row.items()} for model, row in figures.items()
    }
    own, later = (means[FIRST][f"TPR, {period}"] for period in (OWN_TIME, MONTHS))
    for row in means.values():
        row[f"Loss recovered, {MONTHS}"] = (row[f"TPR, {MONTHS}"] - later) / (own - later)
    for table, forms in (
        ("detection", {"TPR": ".2f", "Loss": ".2f"}),
        ("false-positives", {"FPR": ".3f", "Reported": ".1f", "CPU seconds": ".1f"}),
    ):
        rows = {
            model: {
                column: format(value, form)
                for start, form in forms.items()
                for column, value in row.items()
                if column.startswith(start)
            }
            for model, row in means.items()
        }
        publish(f"updating-{options.arch}-{table}", rows)


if __name__ == "__main__":
    main()
