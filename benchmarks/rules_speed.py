"""The default detector's speed and memory, beside SHA-256 and YARA-X timed in the same run.

`--scale` instead trains on generated corpora, of up to 91,050 files: more than may get rules of their own.
"""

import argparse
import csv
import hashlib
import json
import logging
import os
import shutil
import subprocess
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import yara_x
from footprint import BYTEWALL, run
from pages import publish

import bytewall
from bytewall.corpus.loading import load_corpus
from bytewall.corpus.splits import split
from bytewall.standin.families import family_labels
from bytewall.threads import core_count

# Files, families (half of them malicious) and bytes a file. The first is the size of the many-family task.
CORPORA = (1821, 174, 200_000), (18_210, 1740, 200_000), (91_050, 3480, 16_000)
PIECE = 64


def best_seconds(work, runs=5, clock=time.perf_counter):
    times = []
    for _ in range(runs):
        started = clock()
        work()
        times.append(clock() - started)
    return min(times)


def on_all_cores(work, items):
    cores = core_count()
    with ThreadPoolExecutor(cores) as threads:
        list(threads.map(lambda first: [work(item) for item in items[first::cores]], range(cores)))


def scan_all(detector, folder, **options):
    return list(bytewall.scan(detector, folder, **options))


def yara_x_share(rules, paths):
    """The seconds that these files take once the rules are compiled, and those that match."""
    scanner = yara_x.Scanner(yara_x.compile(rules.read_text()))
    started = time.perf_counter()
    found = [path for path in paths if scanner.scan(Path(path).read_bytes()).matching_rules]
    return time.perf_counter() - started, found


def scanning(model, folder, scratch):
    paths = sorted(map(str, folder.iterdir()))
    contents = [Path(path).read_bytes() for path in paths]
    megabytes, detector, cores = sum(map(len, contents)) / 1e6, bytewall.load(model), core_count()
    flagged = {each.path for each in bytewall.scan(detector, folder) if each.verdict == "malicious"}
    rules = bytewall.export(detector, scratch / "rules.yar").path
    with ProcessPoolExecutor(cores) as processes:
        shares = list(processes.map(partial(yara_x_share, rules), [paths[at::cores] for at in range(cores)]))
    assert {path for _, found in shares for path in found} == flagged, "YARA-X disagrees"
    timings = {
        "SHA-256 alone, from memory": best_seconds(lambda: on_all_cores(hashlib.sha256, contents)),
        "`bytewall.scan`, from files, hash included": best_seconds(lambda: scan_all(detector, folder)),
        "the same with `certify`": best_seconds(lambda: scan_all(detector, folder, certify=True), 2),
        "the command, start-up included": run(*BYTEWALL, "scan", model, folder, "--quiet", runs=3)[0],
        "`Detector.score`, from memory": best_seconds(lambda: detector.score(contents)),
        "YARA-X on the exported rules, no hash": max(seconds for seconds, _ in shares),
    }
    if shutil.which("yara"):
        subprocess.run(["yarac", "-w", rules, scratch / "rules.yarc"], check=True)
        started = time.perf_counter()
        lines = subprocess.check_output(
            ["yara", "-wC", f"--threads={cores}", scratch / "rules.yarc", folder], text=True
        )
        timings["`yara` on them, compiled"] = time.perf_counter() - started
        assert {line.partition(" ")[2] for line in lines.splitlines()} == flagged, "yara disagrees"
    print(f"\n{len(paths):,} files, {megabytes:.0f} MB, {len(flagged)} flagged by each tool; {cores} cores\n")
    hashing = next(iter(timings.values()))
    rows = {
        name: {"MB/s": f"{megabytes / seconds:,.0f}", "Of SHA-256's rate": f"{hashing / seconds:.2f}"}
        for name, seconds in timings.items()
    }
    publish("rules-scanning", rows)


def commands(labels, model, scratch):
    """Each command that reads a model of rules, and the same through the API once it is loaded."""
    folder, clean = labels.parent / "pe", scratch / "clean"
    clean.mkdir()
    for sample in split(load_corpus(labels).samples, 0).test:
        if not sample.malicious:
            (clean / sample.digest).symlink_to(sample.path)
    file = min(folder.iterdir(), key=lambda path: abs(path.stat().st_size - 200_000))
    out = {"out": scratch / "out", "overwrite": True}
    jobs = {
        "`train`": ("train", [labels], out),
        "`scan`, one file of 200 KB": ("scan", [model, file], {}),
        "`explain`, the same": ("explain", [model, file], {}),
        "`inspect`": ("inspect", [labels], {}),
        "`evaluate --attacks none`": ("evaluate", [model, labels], {"attacks": "none"}),
        "`evaluate`, 100 targets": ("evaluate", [model, labels], {}),
        "`calibrate`, 210 files": ("calibrate", [model, clean], out | {"fpr": 0.01}),
        "`compare`, two models": ("compare", [[model, model]], {"data": labels}),
        "`audit`": ("audit", [labels], {}),
        "`export`, YARA": ("export", [model], out | {"out": scratch / "out.yar"}),
        "`export`, ONNX": ("export", [model], out | {"out": scratch / "out.onnx"}),
    }
    rows = {}
    for title, (name, arguments, options) in jobs.items():
        flags = [f"--{key}" if value is True else f"--{key}={value}" for key, value in options.items()]
        call = partial(getattr(bytewall, name), *arguments, **options)
        in_python = best_seconds((lambda call=call: list(call())) if name == "scan" else call, 2)
        words = arguments[0] if name == "compare" else arguments
        seconds, _ = run(*BYTEWALL, name, *words, *flags, "--quiet", runs=1 + 4 * (in_python < 0.2))
        rows[title] = {
            "Command, s": f"{seconds:.2f}",
            "Python, s": f"{in_python:.2f}",
        }
    publish("rules-commands", rows)


def speed(scratch):
    labels, model = family_labels("a"), scratch / "model"
    bytewall.train(labels, model)
    commands(labels, model, scratch)
    rules = bytewall.load(model).scorer
    print(f"\n{len(rules):,} rules of {len(rules.strings):,} strings, {model.stat().st_size / 1e6:.1f} MB")
    scanning(model, labels.parent / "pe", scratch)


def generate(folder, files, families, size):
    """A file is a third runtime, a third its family's and a third its own, in pieces of code and words."""

    def pieces(rng, count):
        made = rng.integers(256, size=(count, PIECE), dtype=np.uint8)
        made[::8] = made[::8] % 26 + ord("a")
        return made

    header, third = next((family_labels("a").parent / "pe").iterdir()).read_bytes()[:1024], size // PIECE // 3
    header = bytearray(header)
    header[(start := int.from_bytes(header[60:64], "little")) + 6 : start + 8] = bytes(2)  # no sections
    runtimes = pieces(np.random.default_rng(0), 20 * third)
    with (folder / "labels.csv").open("w", newline="") as table:
        writer = csv.writer(table)
        writer.writerow(["path", "label", "family"])
        for family in range(families):
            rng = np.random.default_rng([1, family])
            shared = pieces(rng, 2 * third)
            (folder / str(family)).mkdir()
            for number in range(family, files, families):
                parts = rng.choice(runtimes, third), rng.choice(shared, third), pieces(rng, third)
                (folder / f"{family}/{number}").write_bytes(
                    header + rng.permutation(np.vstack(parts)).tobytes()
                )
                writer.writerow([f"{family}/{number}", ("benign", "malicious")[family % 2], f"f{family}"])
    return folder / "labels.csv"


def scale():
    """In CPU seconds over all threads, which leaves out waiting for the disk."""
    rows, real = {}, sorted((family_labels("a").parent / "pe").iterdir())[:400]
    for files, families, size in CORPORA:
        with tempfile.TemporaryDirectory() as name:
            (folder := Path(name, "data")).mkdir()
            labels, model = generate(folder, files, families, size), Path(name, "model")
            before = os.times()
            with Path(name, "result").open("w") as output:
                _, peak = run(*BYTEWALL, "train", labels, "--out", model, "--quiet", "--json", stdout=output)
            seconds = sum(os.times()[2:4]) - sum(before[2:4])
            assert json.loads(Path(name, "result").read_text())["tpr"] > 0.99, (
                "the files are easy to tell apart"
            )
            detector, contents = bytewall.load(model), [path.read_bytes() for path in real]
            matching = best_seconds(partial(detector.score, contents), 3, time.process_time)
            rows[f"{files:,} files, {files * size / 1e9:.1f} GB, {families // 2:,} families"] = {
                "`train`, CPU s": f"{seconds:.0f}",
                "Peak MB": f"{peak:,.0f}",
                "Rules": f"{len(detector.scorer):,}",
                "Model, MB": f"{model.stat().st_size / 1e6:.0f}",
                "Matching, MB/s a core": f"{sum(map(len, contents)) / 1e6 / matching:,.0f}",
            }
        publish("rules-scale", rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", action="store_true")
    logging.disable(logging.WARNING)
    if parser.parse_args().scale:
        return scale()
    with tempfile.TemporaryDirectory() as name:
        return speed(Path(name))


if __name__ == "__main__":
    main()
