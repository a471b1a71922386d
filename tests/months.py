"""The files that the manual's two months speak of."""

import csv

from tests.corpus.packing import write
from tests.rules.families import variant


def write_months(folder):
    """February brings new families. The reported program has a part of one of January's in it."""
    for month, (name, families) in enumerate({"january": range(8), "february": range(6, 14)}.items(), 1):
        rows = [["path", "label", "family", "date"]]
        for number in range(12):
            for family in families:
                path = f"{name}/{family}-{number}"
                write(folder / path, variant(family, 100 * month + number))
                label = ("benign", "malicious")[family % 2]
                rows.append([path, label, f"fam{family}", f"2026-{month:02}-{number + 1:02}"])
        with (folder / f"{name}.csv").open("w", newline="") as file:
            csv.writer(file).writerows(rows)
    for number in range(100):
        write(folder / "clean" / f"{number}.exe", variant(20 + 2 * number, 0))
    write(folder / "reported" / "tool.exe", variant(1000, 0, extra=variant(1, 0)[512:1500]))
