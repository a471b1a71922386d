"""`audit`, `flip`, `proxies` and `search`, each as a command and through the API once that is loaded.

python benchmarks/research_speed.py labels OPCODES    # a folder of family folders of opcode lists
python benchmarks/research_speed.py search
"""

import argparse
import logging
import shutil
import tempfile
from functools import partial
from pathlib import Path

from footprint import BYTEWALL, run
from pages import publish
from rules_speed import best_seconds

import bytewall
from bytewall.standin.families import family_labels
from bytewall.standin.trait import stand_in_folder

GRID = "budget = [0, 0.03]\ndense_dropout = [0]\ninput_dropout = [0]\nepochs = [1, 2]\n"


def as_flag(name, value):
    text = ",".join(map(str, value)) if isinstance(value, list) else value
    return f"--{name.replace('_', '-')}" + ("" if value is True else f"={text}")


def label_jobs(scratch, opcodes):
    """By title: the command's name, its arguments and its options."""
    for family in opcodes.iterdir():
        (scratch / "few" / family.name).mkdir(parents=True)
        for path in sorted(family.iterdir())[:100]:
            shutil.copy(path, scratch / "few" / family.name)
    few, many = (f"{len(list(each.glob('*/*'))):,} opcode lists" for each in (scratch / "few", opcodes))
    flips = {"out": scratch / "out", "overwrite": True, "models": ["svm", "gnb", "rf"], "seeds": 1}
    return {
        f"`audit`, {few}": ("audit", [scratch / "few"], {}),
        f"`audit`, {many}": ("audit", [opcodes], {}),
        f"`flip`, 33 fits to {few}": ("flip", [scratch / "few"], flips),
        f"`flip`, 33 fits to {many}": ("flip", [opcodes], flips),
    }


def search_jobs(scratch):
    families, trait, rules, malconv = family_labels("b"), stand_in_folder(), scratch / "a", scratch / "b"
    (scratch / "grid.toml").write_text(GRID)
    quick = {"overwrite": True, "targets": 5, "iterations": 5}
    grid = {"grid": scratch / "grid.toml", "epoch_steps": 50}
    return {
        "`search`, one model of rules": ("search", [families], quick | {"out": rules, "arch": "rules"}),
        "`proxies` of that": ("proxies", [rules / "best.safetensors", families], {}),
        "`search`, four MalConvs": ("search", [trait], quick | grid | {"out": malconv}),
        "`proxies` of the winner": ("proxies", [malconv / "best.safetensors", trait], {}),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["labels", "search"])
    parser.add_argument("opcodes", type=Path, nargs="?")
    given, rows = parser.parse_args(), {}
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as name:
        jobs = label_jobs(Path(name), given.opcodes) if given.part == "labels" else search_jobs(Path(name))
        for title, (command, arguments, options) in jobs.items():
            call = partial(getattr(bytewall, command), *arguments, **options)
            if (in_python := best_seconds(call, 1)) < 15:  # loading may have been much of that
                in_python = best_seconds(call, 1)
            flags = map(as_flag, options, options.values())
            seconds, _ = run(*BYTEWALL, command, *arguments, *flags, "--quiet")
            rows[title] = {"Command, s": f"{seconds:.1f}", "Python, s": f"{in_python:.1f}"}
    publish(f"{given.part}-commands", rows)


if __name__ == "__main__":
    main()
