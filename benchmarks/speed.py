"""The networks against plain PyTorch, each pair timed in the same run."""

import argparse
import copy
import time
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import baselines
import numpy as np
import torch
from pages import publish

import bytewall
from bytewall.attacks._attacks.catalogue import attacks_named
from bytewall.attacks._attacks.goal import Goal
from bytewall.attacks._attacks.optimiser import optimise
from bytewall.attacks.suite import run_attacks
from bytewall.corpus.splits import split
from bytewall.networks.devices import choose_device
from bytewall.networks.engine import kernels
from bytewall.networks.engine.editing import OpenFiles
from bytewall.networks.training._augmentations import SEARCH, Blocks, greedy_block
from bytewall.networks.training.noise import DRAWS, Noise, Patterns
from bytewall.networks.training.settings import NetworkSettings
from bytewall.standin.trait import stand_in_folder, stand_in_samples
from bytewall.training.train import new_detector, train_on_splits

UNREACHABLE = -1e9  # a threshold at which no attack stops early
ATTACK_STEPS = 20
RUNS = {
    "MalConv, plain": NetworkSettings(arch="malconv", method="plain", epochs=8),
    "MalConv, GreedyBlock": NetworkSettings(arch="malconv", method="greedyblock"),
    "certified": NetworkSettings(arch="certified", method="plain", epochs=8),
    "AvastNet": NetworkSettings(arch="avastnet", method="plain", epochs=1),
}


def seconds(work, runs=3):
    """The best of some runs, after one to warm up."""
    times = []
    for _ in range(runs + 1):
        started = time.perf_counter()
        work()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - started)
    return min(times[1:])


def baseline_seconds(work, runs=2):
    """The baselines are sometimes quicker with oneDNN switched off, so they get the better of the two."""
    with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
        without = seconds(work, runs)
    return min(without, seconds(work, runs))


def megabytes(contents):
    return sum(map(len, contents)) / 1e6


@cache
def splits():
    return split(stand_in_samples(), 0)


def contents_of(folder):
    return [path.read_bytes() for path in sorted(Path(folder).rglob("*")) if path.is_file()]


def train(settings, device):
    """The detector and its rate. Some files go first, so that compilation is not timed."""
    some = replace(splits(), train=splits().train[::4], test=[])
    train_on_splits(
        new_detector(settings.arch, 0, str(device)), some, replace(settings, epochs=1, min_epoch_steps=1)
    )
    result = train_on_splits(new_detector(settings.arch, 0, str(device)), splits(), settings)
    return result.detector, result.train_bytes / result.train_seconds / 1e6


def scan_rate(detector, folder, repeats=1, runs=3, **options):
    size = repeats * sum(path.stat().st_size for path in Path(folder).rglob("*") if path.is_file())
    return size / 1e6 / seconds(lambda: list(bytewall.scan(detector, [folder] * repeats, **options)), runs)


def unpadded_training_rate(baseline, device):
    some = [sample.read() for sample in splits().train[::24]]
    return megabytes(some) / baseline_seconds(
        partial(baselines.forward_and_backward, baseline().to(device), some), 1
    )


def unpadded_scan_rate(folder, device, baseline=baselines.MalConv):
    contents = contents_of(folder)
    some = contents[:: max(1, len(contents) // 40)]
    return megabytes(some) / baseline_seconds(
        partial(baselines.score, baseline().to(device), [[each] for each in some])
    )


def check_scores(detector, contents):
    """Against fp32 in torch alone, on the CPU."""
    ours, reference = detector.score(contents), copy.deepcopy(detector.scorer).cpu()
    with kernels.portable():
        exact = np.concatenate([OpenFiles.open(reference, [content]).scores for content in contents])
    assert np.abs(ours - exact).max() < 1e-4, (
        f"{detector.architecture} differs by {np.abs(ours - exact).max()}"
    )
    assert ((ours >= detector.threshold) == (exact >= detector.threshold)).all(), detector.architecture


def rounded(value, digits=3):
    return f"{float(f'{value:.{digits}g}'):g}"


def rates(ours, theirs):
    return {"MB/s": rounded(ours), "Baseline, MB/s": rounded(theirs, 2), "Ratio": rounded(ours / theirs)}


def training(device):
    models, rows, unpadded = {}, {}, cache(unpadded_training_rate)
    for name, settings in RUNS.items():
        models[name], ours = train(settings, device)
        baseline = baselines.AvastNet if settings.arch == "avastnet" else baselines.MalConv
        rows[name] = rates(ours, unpadded(baseline, device))
    publish("network-training", rows)
    return models


def scanning(models, folders, device):
    malconv, own, rows = models["MalConv, GreedyBlock"], stand_in_folder(), {}
    contents, unpadded = contents_of(own), unpadded_scan_rate(own, device)
    rows["MalConv, `scan`"] = rates(ours := scan_rate(malconv, own), unpadded)
    padded = baseline_seconds(
        partial(baselines.score, baselines.MalConv().to(device), [contents[:8]], baselines.PADDED_LENGTH), 1
    )
    mean = np.mean([min(len(content), baselines.PADDED_LENGTH) for content in contents])
    rows["the same, against padded"] = rates(ours, 8 * mean / padded / 1e6)
    rows["MalConv, scores from memory"] = rates(
        megabytes(contents) / seconds(lambda: malconv.score(contents)), unpadded
    )
    rows["certified, `scan`"] = rates(scan_rate(models["certified"], own), unpadded)
    rows["certified, `scan --certify`"] = rates(scan_rate(models["certified"], own, certify=True), unpadded)
    rows["AvastNet, `scan`"] = rates(
        scan_rate(models["AvastNet"], own, runs=1), unpadded_scan_rate(own, device, baselines.AvastNet)
    )
    for folder in folders:
        rows[f"MalConv, `scan` of {Path(folder).name}"] = rates(
            scan_rate(malconv, folder), unpadded_scan_rate(folder, device)
        )
    publish("network-scanning", rows)
    for model in models.values():
        check_scores(model, contents[::25])


def editing(models, device):
    """The baselines marked * are one step's time, multiplied out."""
    samples = [sample for sample in splits().test if sample.malicious][:32]
    contents, padded = [sample.read() for sample in samples], baselines.MalConv().to(device)
    net, rows = models["MalConv, plain"].scorer, {}

    def add(name, work, theirs, steps=1):
        ours = seconds(work, 1) / len(contents) / steps
        rows[name] = {
            "ms a file": rounded(1e3 * ours, 2),
            "Baseline, ms": f"{1e3 * theirs:.0f}",
            "Ratio": f"{theirs / ours:.0f}",
        }

    noise = Noise(Patterns(net, NetworkSettings()), torch.zeros(DRAWS, 1, dtype=torch.long, device=device))

    def rewrite(content):
        count, size, sign, threshold = (
            torch.tensor([each], device=device) for each in (3, len(content) // 100, 1.0, UNREACHABLE)
        )
        greedy_block(OpenFiles.open(net, [content]), Blocks(count, size, 0.03), sign, threshold, noise)

    shares = baseline_seconds(lambda: baselines.integrated_gradients(padded, contents[0]), 1)
    step = (
        baseline_seconds(
            lambda: baselines.gradient_steps(padded, contents[0], 0.03, 5, baselines.PADDED_LENGTH), 1
        )
        / 5
    )
    add(
        "integrated gradients, 8 steps",
        lambda: [OpenFiles.open(net, [each]).integrated_gradients() for each in contents],
        shares,
    )
    add(
        f"GreedyBlock, all {SEARCH.iterations} steps *",
        lambda: list(map(rewrite, contents)),
        shares + SEARCH.iterations * step,
    )
    relentless = replace(models["MalConv, plain"], threshold=UNREACHABLE)
    for attack in attacks_named("kreuk,disp", [0.05]):
        add(
            f"{attack.family.title()} at 5%, {ATTACK_STEPS} steps *",
            partial(run_attacks, relentless, samples, [attack], iterations=ATTACK_STEPS),
            ATTACK_STEPS * step + shares * (attack.family == "disp"),
        )

    files, plain = OpenFiles.open(models["AvastNet"].scorer, contents), baselines.AvastNet().to(device)
    patch = files.patch(files.positions([np.arange(n // 100) + n // 2 for n in files.lengths]))
    theirs = baseline_seconds(
        lambda: [baselines.gradient_steps(plain, each, 0.01, 1) for each in contents], 1
    )
    goal = Goal(UNREACHABLE, np.ones(len(files), bool), 10)
    add(
        "AvastNet, a step on a 1% edit, against unpadded",
        partial(optimise, patch, goal),
        theirs / len(files),
        goal.iterations,
    )
    publish("network-editing", rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device")
    parser.add_argument("--scan", nargs="*", default=[], help="more folders of PE files to time scanning on")
    options = parser.parse_args()
    device = choose_device(options.device)
    print(f"{device}, {torch.get_num_threads()} threads, torch {torch.__version__}; stand-in data")
    models = training(device)
    scanning(models, options.scan, device)
    editing(models, device)


if __name__ == "__main__":
    main()
