"""Self-checks: signs that an attack, and not the model, is why a figure looks good."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from bytewall.attacks._attacks.goal import Goal
from bytewall.attacks.results import Flag
from bytewall.attacks.trials import Trials
from bytewall.corpus.sample import Sample
from bytewall.detectors.detector import Detector

PAPER_TARGETS = 100
_NOTABLE = 0.1  # of the targets
_UNLIMITED_TARGETS = 5


def run_checks(
    detector: Detector,
    targets: Sequence[Sample],
    proved: np.ndarray,
    trials: dict[str, Trials],
    iterations: int,
    seed: int,
) -> list[Flag]:
    """`proved` marks the targets that have a certificate."""
    flags = []
    if len(targets) < PAPER_TARGETS:
        message = (
            f"Only {len(targets)} detected files were attacked, not {PAPER_TARGETS}: the intervals are wide."
        )
        flags.append(Flag("too-few-targets", message))
    if targets and trials:
        # Where appending provably cannot help, its failure says nothing about the attack.
        unproved = (run.without(proved) if run.attack.appends_only else run for run in trials.values())
        open_trials = {run.attack.name: run for run in unproved if run.applicable.any()}
        flags += _optimiser_flags(open_trials)
        flags += _beaten_flags(open_trials)
        flags += _cut_off_flags(detector, targets, trials)
        if not detector.scorer.certifies:  # which is attacked through its evidence, and not its gradient
            flags += _budget_flags(open_trials)
            flags += _unlimited_flags(detector, targets, trials, iterations, seed)
    return flags


def _optimiser_flags(trials: dict[str, Trials]) -> Iterator[Flag]:
    stalled = {name: run.stalled for name, run in trials.items()}
    falling = {name: run.still_falling.any(0) & run.survived for name, run in trials.items()}
    for name, symptoms, meaning in (
        ("zero-gradients", stalled, "Nothing steered the attack, so these files do not count as survivors"),
        ("loss-still-falling", falling, "The score was still falling at the last step; raise --iterations"),
    ):
        counts = {attack: int(files.sum()) for attack, files in symptoms.items()}
        notable = [
            f"{attack} ({n} files)"
            for attack, n in counts.items()
            if n > _NOTABLE * trials[attack].applicable.sum()
        ]
        if notable:
            yield Flag(name, f"{meaning}: {', '.join(notable)}.")


def _beaten_flags(trials: dict[str, Trials]) -> Iterator[Flag]:
    for family, rival in {run.attack.family: run.attack.rival for run in trials.values()}.items():
        beaten = [
            f"{run.evaded.sum()} files against {other.evaded.sum()} at {run.attack.budget:.0%}"
            for run in trials.values()
            if run.attack.family == family
            and (other := trials.get(f"{rival}-{run.attack.budget or 0:g}"))
            and run.evaded.sum() > other.evaded.sum()
        ]
        if beaten:
            message = f"The {family} check evaded more than {rival} did ({'; '.join(beaten)})"
            yield Flag(
                f"{family}-beats-gradient", f"{message}: gradient attacks overstate this model's robustness."
            )


def _budget_flags(trials: dict[str, Trials]) -> Iterator[Flag]:
    flat = []
    for family in dict.fromkeys(run.attack.family for run in trials.values()):
        runs = [run for run in trials.values() if run.attack.family == family and run.attack.budget]
        counts = [int(run.evaded.sum()) for run in runs]
        falls = any(later < earlier for earlier, later in pairwise(counts))
        if len(runs) > 1 and (
            falls
            or (
                runs[0].attack.in_paper
                and counts[-1] == counts[0]
                and (runs[-1].applicable & ~runs[-1].evaded).any()
            )
        ):
            flat.append(f"{family} ({', '.join(map(str, counts))} files)")
    if flat:
        yield Flag("success-not-rising", f"Success does not rise with the budget: {'; '.join(flat)}.")


def _cut_off_flags(
    detector: Detector, targets: Sequence[Sample], trials: dict[str, Trials]
) -> Iterator[Flag]:
    cut_off = detector.scorer.max_bytes
    growth = max(run.attack.budget or 0 for run in trials.values())
    if cut_off and (count := sum(target.size * (1 + growth) > cut_off for target in targets)):
        message = (
            f"On {count} targets, edits can fall past the model's cut-off of {cut_off:,} bytes, unseen by it."
        )
        yield Flag("beyond-cut-off", message)


def _unlimited_flags(
    detector: Detector, targets: Sequence[Sample], trials: dict[str, Trials], iterations: int, seed: int
) -> Iterator[Flag]:
    """An optimiser that may rewrite every byte must win; it is tried on the smallest survivors."""
    from bytewall.attacks._attacks.optimiser import optimise_from_random
    from bytewall.networks.engine.editing import OpenFiles

    evaded = np.any([run.evaded for run in trials.values()], 0)
    survivors = sorted((t for t, lost in zip(targets, evaded, strict=True) if not lost), key=lambda t: t.size)
    failures = 0
    for target in survivors[:_UNLIMITED_TARGETS]:
        files = OpenFiles.open(detector.scorer.editable(), [target.read()])
        goal = Goal(detector.threshold, np.array([True]), iterations)
        optimise_from_random(files, [np.arange(target.size)], goal, [np.random.default_rng(seed)])
        failures += int(files.scores[0] >= detector.threshold)
    if failures:
        message = f"Even with every byte free, the optimiser failed on {failures} files."
        yield Flag("unlimited-budget-fails", message)
