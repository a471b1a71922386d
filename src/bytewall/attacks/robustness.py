"""What is proved and what is measured, side by side, with the paper's measure."""

import math
from collections.abc import Sequence

import numpy as np

from bytewall.attacks._attacks.removal import MEASURED_EDITS
from bytewall.attacks.checks import run_checks
from bytewall.attacks.donors import Donors
from bytewall.attacks.plan import AttackPlan
from bytewall.attacks.results import NOT_MEASURED, AttackResult, Bracket, Robustness
from bytewall.attacks.suite import LARGEST_TARGET, InternalError, run_attacks
from bytewall.attacks.trials import Trials
from bytewall.corpus.sample import Sample
from bytewall.detectors.detector import Detector, Scored
from bytewall.detectors.rates import share
from bytewall.progress import log
from bytewall.proofs.threat import EDIT_COUNTS, Certificate
from bytewall.results import Rate


def measure_robustness(detector: Detector, scored: Scored, plan: AttackPlan) -> Robustness:
    """`scored` are the test files, with their certificates. Either class may be missing."""
    chosen, trials = _attack(detector, scored, plan, malicious=True)
    targets, proofs = [scored.samples[i] for i in chosen], [scored.certificates[i] for i in chosen]
    _check_certificates(targets, proofs, trials)
    alarms = _attack(detector, scored, plan, malicious=False)[1]

    survival = _Survival(scored, detector.threshold, chosen, trials)
    certificates = [scored.certificates[index] for index in np.flatnonzero(scored.malicious)]
    radii = np.array([proof.radius if proof else -1 for proof in certificates])
    edits = np.array([proof.scattered_edits if proof else -1 for proof in certificates])
    sizes, provable = np.array([target.size for target in targets]), detector.scorer.certifies
    by_budget = {f"{b:g}": survival.bracket(radii >= b, "block_bytes", b * sizes) for b in plan.budgets}
    by_edits = {
        str(count): survival.bracket(edits >= count, "small_edits", count) for count in MEASURED_EDITS
    }
    flags = []
    if plan.self_checks and trials:
        proved = np.array([proof is not None for proof in proofs], bool)
        flags = run_checks(detector, targets, proved, trials, plan.iterations, plan.seed)
    detected = np.flatnonzero(scored.malicious & (scored.scores >= detector.threshold))
    return Robustness(
        bracket=by_budget if trials else {},
        bracket_edits=by_edits if trials else {},
        worst_case_tpr=survival.bracket(np.zeros(len(radii), bool), "block_bytes", np.inf).measured,
        detected=len(detected),
        targets=len(targets),
        repeats=plan.repeats,
        iterations=plan.iterations,
        attacks={name: _summary(run) for name, run in trials.items()},
        robustness=_paper_robustness(trials),
        worst_case_robustness=_worst_case(trials),
        certified={key: each.proved for key, each in by_budget.items() if provable},
        certified_edits={str(count): share(edits >= count) for count in EDIT_COUNTS if provable},
        false_alarms=_false_alarms(alarms, plan.budgets),
        flags=flags,
        too_large=[scored.samples[i].path for i in detected if scored.samples[i].size > LARGEST_TARGET],
        radii=[proof.radius if proof else None for proof in certificates if provable],
    )


def choose_targets(
    scored: Scored, threshold: float, count: int, seed: int, malicious: bool = True
) -> list[int]:
    """Files with the right verdict, in an order that all models share, so that they get the same targets."""
    order = np.random.default_rng(seed).permutation(len(scored.samples))
    right = (scored.malicious == malicious) & ((scored.scores >= threshold) == malicious)
    return sorted([int(i) for i in order if right[i] and scored.samples[i].size <= LARGEST_TARGET][:count])


def _attack(
    detector: Detector, scored: Scored, plan: AttackPlan, malicious: bool
) -> tuple[list[int], dict[str, Trials]]:
    """The targets of one class, and how the attacks on that class did."""
    chosen = choose_targets(scored, detector.threshold, plan.targets, plan.seed, malicious)
    attacks = [attack for attack in plan.attacks if attack.aims_at_malicious == malicious]
    if attacks and chosen:
        log.info("attacking %d %s files", len(chosen), "detected" if malicious else "benign")
    return chosen, run_attacks(
        detector,
        [scored.samples[index] for index in chosen],
        attacks,
        iterations=plan.iterations,
        repeats=plan.repeats,
        seed=plan.seed,
        donors=Donors.among(detector, scored, not malicious),
        proved=np.array([scored.certificates[index] is not None for index in chosen], bool),
    )


class _Survival:
    """Its arrays run over the malicious test files."""

    def __init__(
        self, scored: Scored, threshold: float, chosen: list[int], trials: dict[str, Trials]
    ) -> None:
        self.runs, self.detected = list(trials.values()), scored.scores[scored.malicious] >= threshold
        self.targets = np.searchsorted(np.flatnonzero(scored.malicious), chosen)

    def bracket(self, proved: np.ndarray, cost: str, limit: np.ndarray | float) -> Bracket:
        """An evasion by any attack counts if its `cost` is within the limit.

        The detected files that are neither proved nor tried are taken to fare as the tried ones do.
        """
        if not self.runs:
            return Bracket(share(proved), NOT_MEASURED)
        costs = np.min([getattr(run, cost).min(0) for run in self.runs], 0)
        tried = np.any([run.tried for run in self.runs], 0) & ~proved[self.targets]
        survivors = np.count_nonzero(tried & (np.isinf(costs) | (costs > limit)))
        open_files = np.count_nonzero(self.detected & ~proved)
        if open_files and not (tried.any() or proved.any()):
            return Bracket(share(proved), NOT_MEASURED)
        standing = math.ceil(open_files * survivors / tried.sum()) if tried.any() else open_files
        return Bracket(share(proved), Rate(proved.sum() + standing, len(proved)))


def _summary(run: Trials) -> AttackResult:
    attack = run.attack
    return AttackResult(
        family=attack.family,
        budget=attack.budget,
        relaxed=attack.relaxed,
        success_rate=share(run.evaded[run.tried]),
        attempt_rate=share(run.successes[(run.successes | ~run.stalls) & run.applicable]),
        not_applicable=int((~run.applicable).sum()),
        seconds=run.seconds,
        stalled=int(run.stalled.sum()),
        edits=attack.edits,
        title=attack.title,
    )


def _paper_robustness(trials: dict[str, Trials]) -> Rate:
    runs = [run for run in trials.values() if run.attack.in_paper and run.tried.any()]
    return min((share(run.survived[run.tried]) for run in runs), default=NOT_MEASURED)


def _worst_case(trials: dict[str, Trials]) -> Rate:
    """A file survives if some attack was really tried on it, and none evaded."""
    if not trials:
        return NOT_MEASURED
    tried = np.any([run.tried for run in trials.values()], 0)
    evaded = np.any([run.evaded for run in trials.values()], 0)
    return share(~evaded[tried])


def _false_alarms(trials: dict[str, Trials], budgets: list[float]) -> dict[str, Rate]:
    """At each budget, by any attack that keeps to it."""
    fitting = {
        b: {name: run for name, run in trials.items() if (run.attack.budget or 1) <= b} for b in budgets
    }
    spared = {budget: _worst_case(runs) for budget, runs in fitting.items()}
    return {f"{b:g}": Rate(rate.total - rate.count, rate.total) for b, rate in spared.items() if rate.total}


def _check_certificates(
    targets: Sequence[Sample], proofs: Sequence[Certificate | None], trials: dict[str, Trials]
) -> None:
    pairs = zip(targets, proofs, strict=True)
    covered = [proof.radius * target.size if proof and proof.radius else -1 for target, proof in pairs]
    edits = [proof.scattered_edits if proof else -1 for proof in proofs]
    for name, run in trials.items():
        broken = ((run.block_bytes <= covered) | (run.small_edits <= edits)).any(0)
        if broken.any():
            path = targets[int(broken.argmax())].path
            raise InternalError(
                f"{path} is certified, yet {name} evaded it within that proof: please report this bug"
            )
