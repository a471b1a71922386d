"""Do the rules learn a family, or only the toolchain that built it?

Families in toolchains that the benign files mostly lack are added to the many-family task, without their
newest release. Then all other programs of those toolchains are scanned: each alarm is a false positive.
None of the files is malware.
"""

import argparse
import csv
import hashlib
import logging
import tempfile
from collections import Counter, defaultdict
from importlib.util import find_spec
from pathlib import Path

import ember
import pefile
from build_goodware import goodware_without
from pages import publish
from programs import toolchain_files
from tables import DRAWS

import bytewall
from bytewall.corpus.loading import load_corpus
from bytewall.corpus.splits import split
from bytewall.detectors.calibration import calibrate
from bytewall.standin.families import family_labels

TOOLCHAINS = {
    "rust": "Rust",
    "go": "Go",
    "dotnet": ".NET",
    "mingw": "MinGW",
    "nsis": "NSIS",
    "pyinstaller": "PyInstaller",
    "pascal": "Free Pascal (not in the goodware)",
}
COUNTS = {1: "one family", 6: "six families"}
FEWEST_RELEASES = 4
PARTS = "default", "unnamed", "unknown", "ember", "library"
GRAVITY = "benign", "suspicious", "malicious"


def shuffled(draw, names):
    return sorted(names, key=lambda name: hashlib.sha256(f"{draw} {name}".encode()).digest())


def deal(draw, count, toolchains):
    """The programs to train on, the newest release of their families, and the clean programs."""
    learnt, newest, clean = [], [], []
    for toolchain in toolchains:
        programs = [each for each in toolchain_files() if each.toolchain == toolchain]
        releases = Counter(each.package for each in programs)
        families = shuffled(draw, [name for name in releases if releases[name] >= FEWEST_RELEASES])[:count]
        for each in programs:
            is_newest = each.release == releases[each.package] - 1
            (clean if each.package not in families else newest if is_newest else learnt).append(each)
    return learnt, newest, clean


def row(path, label, family, part):
    return {"path": str(path), "label": label, "family": family, "split": part}


def wheel_rows(draw):
    """The many-family task. PyInstaller's own wheels are left out, since the goodware has that toolchain."""
    labels = family_labels(draw)
    return [
        row(labels.parent / each["path"], each["label"], each["family"], each["split"])
        for each in csv.DictReader(labels.read_text("utf-8").splitlines())
        if each["family"].partition("/")[0] != "pyinstaller"
    ]


def program_rows(programs, label, part):
    return [row(each.path, label, f"{each.toolchain}-{each.package}", part) for each in programs]


def task_rows(draw, learnt, newest=(), clean=()):
    added = program_rows(learnt, "malicious", "train") + program_rows(newest, "malicious", "test")
    return wheel_rows(draw) + added + program_rows(clean, "benign", "test")


def write_labels(path, rows, named=True):
    with open(path, "w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, ["path", "label", "split", *["family"] * named], extrasaction="ignore")
        writer.writeheader()
        writer.writerows(rows)
    return path


def rules_verdicts(rows, paths, named=True, without=()):
    """Train on the rows. Each file then gets the gravest verdict on it or on anything in it."""
    with tempfile.TemporaryDirectory() as folder:
        labels, model = write_labels(Path(folder, "labels.csv"), rows, named), Path(folder, "model")
        bytewall.train(labels, model, goodware=goodware_without(toolchains=without))
        detector = bytewall.load(model)
    return {path: gravest(bytewall.scan(detector, path)) for path in paths}


def gravest(verdicts):
    whole, *inner = verdicts
    if whole.error:
        raise SystemExit(f"{whole.path} could not be scanned: {whole.error}")
    return max((each.verdict for each in (whole, *inner) if not each.error), key=GRAVITY.index)


def samples_of(rows):
    with tempfile.TemporaryDirectory() as folder:
        return load_corpus(write_labels(Path(folder, "labels.csv"), rows)).samples


def ember_verdicts(rows, paths):
    """With a threshold from the validation files, as in detection.py."""
    splits = split(samples_of(rows), 0)
    # One at a time, since a corpus keeps only one of several copies.
    scanned = [samples_of([row(path, "benign", "", "test")])[0] for path in paths]
    cache = family_labels(DRAWS[0]).with_name("ember-features.npz")
    score = ember.fitted(ember.features([*splits.train, *splits.validation, *scanned], cache), splits.train)
    benign = [sample for sample in splits.validation if not sample.malicious]
    threshold = calibrate(score(benign), [sample.path for sample in benign]).threshold
    verdicts = ["malicious" if each >= threshold else "benign" for each in score(scanned)]
    return dict(zip(paths, verdicts, strict=True))


def share(verdicts, wanted):
    return f"{verdicts.count(wanted)}/{len(verdicts)}"


def measure(draws, groups, verdicts_of, has_suspicious=True):
    """A table, pooled over the draws. Each group of toolchains shares a model."""
    on_clean, on_newest = defaultdict(list), defaultdict(list)
    for draw in draws:
        for group in groups:
            for count in COUNTS:
                learnt, newest, clean = deal(draw, count, group)
                verdicts = verdicts_of(task_rows(draw, learnt), [each.path for each in newest + clean], group)
                for found, programs in (on_clean, clean), (on_newest, newest):
                    for each in programs:
                        found[each.toolchain, count].append(verdicts[each.path])
    return {
        f"{TOOLCHAINS[toolchain]}, {COUNTS[count]}": {
            "Other programs: malicious": share(on_clean[toolchain, count], "malicious"),
            "Suspicious": share(on_clean[toolchain, count], "suspicious") if has_suspicious else "",
            "Newest release found": share(on_newest[toolchain, count], "malicious"),
        }
        for group in groups
        for toolchain in group
        for count in COUNTS
    }


def unknown_library():
    """64 KB each of code and data from a real library that is in neither the goodware nor the wheels."""
    path = next(each.path for each in toolchain_files() if each.package == "python-flint")
    sections = {each.Name.rstrip(b"\0"): each.get_data() for each in pefile.PE(path, fast_load=True).sections}
    return b"".join(sections[name][len(sections[name]) // 2 :][: 1 << 16] for name in (b".text", b".rdata"))


def shared_library(draws, named=True):
    """Nine families link one library, and so do 40 benign test files. Appending it stands for linking."""
    library, found = unknown_library(), defaultdict(list)
    for draw in draws:
        rows = wheel_rows(draw)
        families = shuffled(draw, {each["family"] for each in rows if each["label"] == "malicious"})[:9]
        benign = {Path(each["path"]).name: Path(each["path"]) for each in rows if is_test(each, "benign")}
        plain = [benign[name] for name in shuffled(draw, benign)[:40]]
        with tempfile.TemporaryDirectory() as folder:

            def linked(path, folder=folder):
                (copy := Path(folder, Path(path).name)).write_bytes(Path(path).read_bytes() + library)
                return copy

            members = [each | {"path": linked(each["path"])} for each in rows if each["family"] in families]
            scanned = {
                "benign files with the library": list(map(linked, plain)),
                "the same files without it": plain,
                "test files of the nine families": [e["path"] for e in members if is_test(e, "malicious")],
            }
            rows = members + [each for each in rows if each["family"] not in families]
            verdicts = rules_verdicts(rows, [path for paths in scanned.values() for path in paths], named)
        for title, paths in scanned.items():
            found[title] += [verdicts[path] for path in paths]
    return {
        title: {"Malicious": share(verdicts, "malicious"), "Suspicious": share(verdicts, "suspicious")}
        for title, verdicts in found.items()
    }


def is_test(each, label):
    return (each["split"], each["label"]) == ("test", label)


def table(part, draws, toolchains):
    if part == "default":
        return measure(draws, [toolchains], lambda rows, paths, _: rules_verdicts(rows, paths))
    if part == "unnamed":
        return measure(draws, [toolchains], lambda rows, paths, _: rules_verdicts(rows, paths, named=False))
    if part == "unknown":
        alone = [[each] for each in toolchains if each != "pascal"]
        return measure(draws, alone, lambda rows, paths, group: rules_verdicts(rows, paths, without=group))
    if part == "ember":
        return measure(draws, [toolchains], lambda rows, paths, _: ember_verdicts(rows, paths), False)
    unnamed = shared_library(draws, named=False)
    return shared_library(draws) | {f"{title}, without family names": row for title, row in unnamed.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", nargs="+", default=DRAWS, help="any words; each picks other families")
    parser.add_argument("--toolchains", nargs="+", choices=TOOLCHAINS, default=list(TOOLCHAINS))
    parser.add_argument(
        "--parts",
        nargs="+",
        choices=PARTS,
        default=PARTS,
        help="the tables to make: the default rules; without family names; with each toolchain taken out "
        "of the goodware; EMBER 2024; nine families that link one unknown library",
    )
    parser.add_argument(
        "--write-labels",
        type=Path,
        metavar="FILE",
        help="only write the first draw's task with six families, for `bytewall train FILE`. "
        "The newest releases and the clean programs are in its test split",
    )
    options = parser.parse_args()
    draws = [draw for each in options.draws for draw in each.split(",")]
    if options.write_labels:
        write_labels(options.write_labels, task_rows(draws[0], *deal(draws[0], 6, options.toolchains)))
        return
    logging.disable(logging.WARNING)
    for part in options.parts:
        if part == "ember" and not find_spec("thrember"):
            print("EMBER 2024 is not run: install its package, thrember.")
        else:
            publish(f"toolchains-{part}", table(part, draws, options.toolchains))


if __name__ == "__main__":
    main()
