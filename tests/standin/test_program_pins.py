"""The benchmarks' goodware would flatter every figure if it held a package of their tasks."""

import csv
import re
from collections import Counter
from pathlib import Path

from bytewall.standin import wheels

TABLES = Path(__file__).parents[2] / "benchmarks" / "programs"


def rows(name):
    return list(csv.DictReader((TABLES / f"{name}.tsv").read_text("utf-8").splitlines(), delimiter="\t"))


def spelled(name):
    return re.sub(r"[-_.]+", "-", name.lower())


def names(table):
    return {spelled(row[column]) for row in table for column in ("package", "name")}


def test_goodware_shares_no_package_with_the_toolchain_task():
    assert not names(rows("goodware")) & names(rows("toolchains"))


def test_goodware_shares_only_pyinstaller_with_the_wheel_tasks():
    in_tasks = {spelled(pin.package) for task in ("family", "trait") for pin in wheels.pins(task)}
    assert names(rows("goodware")) & in_tasks == {"pyinstaller"}


def test_each_toolchain_has_six_families_to_draw_and_clean_packages_beside_them():
    table = rows("toolchains")
    for toolchain in {row["toolchain"] for row in table}:
        own = [row for row in table if row["toolchain"] == toolchain]
        releases = Counter(row["package"] for row in own)
        assert len(releases) >= 14
        assert sum(count >= 4 for count in releases.values()) >= 9
        numbered = sorted((row["package"], int(row["release"])) for row in own)
        assert numbered == [(name, at) for name in sorted(releases) for at in range(releases[name])]
