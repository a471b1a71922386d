"""Bytewall against the plain baselines and the hardware's ceiling, all timed in this one run.

With `--device cuda` it also checks that the GPU's scores and verdicts are the CPU's.
"""

import argparse
import copy
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import baselines
import numpy as np
import torch

import bytewall
from bytewall.corpus.splits import split
from bytewall.detectors.networks.devices import choose_device
from bytewall.detectors.networks.engine import kernels
from bytewall.detectors.networks.engine.editing import OpenFiles
from bytewall.detectors.networks.engine.screening import screening_dtype
from bytewall.evaluation.evaluate import evaluate_samples
from bytewall.evaluation.threats._attacks.catalogue import attacks_named
from bytewall.evaluation.threats._attacks.goal import Goal
from bytewall.evaluation.threats._attacks.optimiser import optimise
from bytewall.evaluation.threats.suite import run_attacks
from bytewall.standin.trait import stand_in_folder, stand_in_samples
from bytewall.training.networks._augmentations import ITERATIONS, augment
from bytewall.training.settings import Settings
from bytewall.training.train import new_detector, train_on_splits

UNREACHABLE = -1e9  # a threshold at which no attack stops early
ATTACK_STEPS = 20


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


def baseline_seconds(work):
    """The baselines are sometimes quicker with oneDNN switched off, so they get the better of the two."""
    with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
        without = seconds(work, 1)
    return min(without, seconds(work, 1))


def baseline_rate(work, contents):
    return sum(map(len, contents)) / baseline_seconds(work) / 1e6


def rate(work, contents, runs=3):
    return sum(map(len, contents)) / seconds(work, runs) / 1e6


def show(name, ours, theirs, unit, against):
    ratio = ours / theirs if unit == "MB/s" else theirs / ours
    print(f"| {name} | {ours:.4g} {unit} | {theirs:.4g} {unit}, {against} | {ratio:.3g}x |", flush=True)


def ceiling(device):
    """The bare product, in the precision that screening uses, as megabytes of input a second."""
    rows = 2048 if device.type == "cpu" else 65536
    inputs, weights = torch.randn(rows, 4000, device=device), torch.randn(256, 4000, device=device)
    if dtype := screening_dtype(inputs):
        inputs, weights = inputs.to(dtype), weights.to(dtype)
    multiply = {torch.int8: lambda x: torch._int_mm(x, weights.T), torch.bfloat16: lambda x: x @ weights.T}
    product = multiply.get(dtype) or kernels.product_with(weights)
    return rows * 500 / seconds(lambda: product(inputs), 20) / 1e6


def scanning(models, folder, device):
    contents = [Path(v.path).read_bytes() for v in bytewall.scan(models["plain"], folder) if not v.error]
    some = contents[:: max(1, len(contents) // 40)]
    plain, name = (
        baselines.MalConv().to(device),
        f"{len(contents)} files, {sum(map(len, contents)) / 1e6:.0f} MB",
    )

    def scan(model, **options):
        return rate(lambda: list(bytewall.scan(models[model], folder, **options)), contents)

    malconv, certified = scan("greedyblock"), scan("certified")
    unpadded = baseline_rate(lambda: baselines.score(plain, [[content] for content in some]), some)
    padded_file = baseline_seconds(lambda: baselines.score(plain, [some[:8]], baselines.PADDED_LENGTH)) / 8
    padded = np.mean([min(len(content), baselines.PADDED_LENGTH) for content in contents]) / padded_file / 1e6
    show(f"`scan`, MalConv ({name})", malconv, unpadded, "MB/s", "unpadded")
    show("the same", malconv, padded, "MB/s", "padded")
    in_memory = rate(lambda: models["greedyblock"].score(contents), contents)
    show("MalConv scores, from memory", in_memory, ceiling(device), "MB/s", "ceiling")
    show("`scan`, certified", certified, malconv, "MB/s", "our MalConv")
    show("`scan --certify`", scan("certified", certify=True), certified, "MB/s", "without")
    for name, model in models.items():
        reference = replace(model, scorer=copy.deepcopy(model.scorer).cpu())
        ours = model.score(some)
        exact = np.concatenate([OpenFiles.open(reference.scorer, [content]).scores for content in some])
        assert np.abs(ours - exact).max() < 1e-4, (
            f"{name}: differs from fp32 on the CPU by {np.abs(ours - exact).max()}"
        )
        assert ((ours >= model.threshold) == (exact >= model.threshold)).all(), name


def editing(models, samples, device):
    contents, padded, net = (
        [sample.read() for sample in samples],
        baselines.MalConv().to(device),
        models["plain"].scorer,
    )
    settings, length, one = Settings(method="greedyblock"), baselines.PADDED_LENGTH, contents[0]

    def each(work):
        return (
            1e3
            * seconds(lambda: [work(np.frombuffer(content, np.uint8)) for content in contents], 2)
            / len(contents)
        )

    attribution = 1e3 * baseline_seconds(lambda: baselines.integrated_gradients(padded, one))
    step = 1e3 * baseline_seconds(lambda: baselines.gradient_steps(padded, one, 0.03, 5, length)) / 5
    show(
        "integrated gradients",
        each(lambda c: OpenFiles.open(net, [c]).integrated_gradients()),
        attribution,
        "ms",
        "padded",
    )
    example = each(
        lambda content: augment(net, content, True, UNREACHABLE, settings, np.random.default_rng(0))
    )
    show("one GreedyBlock example, all 10 steps", example, attribution + ITERATIONS * step, "ms", "padded")
    relentless = replace(models["plain"], threshold=UNREACHABLE)
    for attack in attacks_named("kreuk,disp", [0.05]):
        took = seconds(
            lambda attack=attack: run_attacks(relentless, samples, [attack], iterations=ATTACK_STEPS), 1
        )
        theirs = ATTACK_STEPS * step + attribution * (attack.family == "disp")
        show(
            f"{attack.name}, {ATTACK_STEPS} steps, a file", 1e3 * took / len(samples), theirs, "ms", "padded"
        )

    files, plain = OpenFiles.open(models["avastnet"].scorer, contents), baselines.AvastNet().to(device)
    patch = files.patch(files.positions([np.arange(n // 100) + n // 2 for n in files.lengths]))
    ours = seconds(lambda: optimise(patch, Goal(UNREACHABLE, np.ones(len(files), bool), 10)), 2) / 10
    theirs = baseline_seconds(
        lambda: [baselines.gradient_steps(plain, content, 0.01, 1) for content in contents]
    )
    show(
        "AvastNet, a step on a 1% edit", 1e3 * ours / len(files), 1e3 * theirs / len(files), "ms", "unpadded"
    )


def training(splits, device):
    some = [sample.read() for sample in splits.train[::24]]
    runs = {
        "plain": (Settings(arch="malconv", method="plain", epochs=8), baselines.MalConv),
        "greedyblock": (Settings(arch="malconv", method="greedyblock"), baselines.MalConv),
        "avastnet": (Settings(arch="avastnet", method="plain", epochs=2), baselines.AvastNet),
        "certified": (Settings(arch="certified", method="plain"), baselines.MalConv),
    }
    models, bare = {}, {}
    for name, (settings, baseline) in runs.items():
        if baseline not in bare:
            model = baseline().to(device)
            passes = partial(baselines.forward_and_backward, model, some)
            bare[baseline] = baseline_rate(passes, some), rate(passes, some, 1)
        result = train_on_splits(new_detector(settings.arch, 0, str(device)), splits, settings)
        models[name], ours = result.detector, result.train_bytes / result.train_seconds / 1e6
        show(
            f"training, {name}, all included",
            ours,
            bare[baseline][0],
            "MB/s",
            f"unpadded {baseline.__name__}",
        )
        if name == "greedyblock":
            show("the same", ours, bare[baseline][1], "MB/s", "unpadded, with torch's defaults")
    return models


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device")
    parser.add_argument("--scan", nargs="*", default=[], help="more folders of PE files to time scanning on")
    options = parser.parse_args()
    device, splits = choose_device(options.device), split(stand_in_samples(), 0)
    print(f"{device}, {torch.get_num_threads()} threads, torch {torch.__version__}; stand-in data\n")
    print("| Job | Bytewall | Against | Ratio |\n|---|---|---|---|")
    models = training(splits, device)
    for folder in [stand_in_folder(), *options.scan]:
        scanning(models, folder, device)
    editing(models, [sample for sample in splits.test if sample.malicious][:32], device)
    for name in ("greedyblock", "certified"):  # timing only: the test split alone has under 100 targets
        result = evaluate_samples(models[name], splits.validation + splits.test)
        print(f"\nThe whole suite on {result.targets} targets, {name}: {result.seconds:.0f} s", flush=True)


if __name__ == "__main__":
    main()
