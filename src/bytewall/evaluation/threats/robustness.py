"""The paper's protocol, the worst case beside it, and the certificates."""

from collections.abc import Iterable

import numpy as np

from bytewall.corpus.sample import Sample
from bytewall.detectors.calibration import share
from bytewall.detectors.detector import Detector, Scored
from bytewall.detectors.proofs.threat import EDIT_COUNTS, Certificate
from bytewall.errors import BytewallError
from bytewall.evaluation.threats._attacks.appending import RandomBytes
from bytewall.evaluation.threats._attacks.catalogue import BUDGETS, FAMILIES, PAPER_FAMILIES, attacks_named
from bytewall.evaluation.threats.checks import PAPER_TARGETS, run_checks
from bytewall.evaluation.threats.results import AttackResult, Robustness
from bytewall.evaluation.threats.suite import ITERATIONS, LARGEST_TARGET, InternalError, Trials, run_attacks
from bytewall.progress import log
from bytewall.results import Rate

ALL_ATTACKS = tuple(FAMILIES)


class AttackPlan:
    """What to run, checked before any file is read. Without `self_checks` there are no flags or controls."""

    def __init__(
        self,
        attacks: str | Iterable[str] = ALL_ATTACKS,
        budgets: str | Iterable[float] = BUDGETS,
        targets: int = PAPER_TARGETS,
        repeats: int = 1,
        iterations: int = ITERATIONS,
        seed: int = 0,
        self_checks: bool = True,
    ) -> None:
        for name, value in (("targets", targets), ("repeats", repeats), ("iterations", iterations)):
            if value < 1:
                raise BytewallError(f"{name} must be at least 1, not {value}")
        self.budgets = sorted(map(float, budgets.split(",") if isinstance(budgets, str) else budgets))
        self.attacks = attacks_named(attacks, self.budgets)
        if self_checks and any(attack.family == "kreuk" for attack in self.attacks):
            self.attacks.append(RandomBytes(self.budgets[-1]))
        self.targets, self.repeats, self.iterations = targets, repeats, iterations
        self.seed, self.self_checks = seed, self_checks


def measure_robustness(detector: Detector, scored: Scored, plan: AttackPlan) -> Robustness:
    """`scored` are the test files, with their certificates. Either class may be missing."""
    chosen = choose_targets(scored, detector.threshold, plan.targets, plan.seed)
    victims = [scored.samples[index] for index in chosen]
    log.info("attacking %d detected files", len(victims))
    trials = run_attacks(
        detector, victims, plan.attacks, iterations=plan.iterations, repeats=plan.repeats, seed=plan.seed
    )
    certificates = [scored.certificates[index] for index in chosen]
    _check_certificates(victims, certificates, trials)
    proved = np.array([each is not None for each in certificates], bool)
    detected = np.flatnonzero(scored.malicious & (scored.scores >= detector.threshold))
    proofs = [scored.certificates[index] for index in np.flatnonzero(scored.malicious)]
    provable, worst = detector.scorer.certifies, _worst_case(trials)
    return Robustness(
        targets=len(victims),
        repeats=plan.repeats,
        iterations=plan.iterations,
        attacks={name: _summary(run) for name, run in trials.items()},
        robustness=_paper_robustness(trials),
        worst_case_robustness=worst,
        worst_case_tpr=Rate(round(len(detected) * (worst if worst.total else 1)), len(proofs) * bool(trials)),
        certified={
            f"{b:g}": share(np.array([bool(p and p.radius >= b) for p in proofs]))
            for b in plan.budgets
            if provable
        },
        certified_edits={
            str(n): share(np.array([bool(p and p.scattered_edits >= n) for p in proofs]))
            for n in EDIT_COUNTS
            if provable
        },
        flags=run_checks(detector, victims, proved, trials, plan.iterations, plan.seed)
        if plan.self_checks
        else [],
        too_large=[scored.samples[i].path for i in detected if scored.samples[i].size > LARGEST_TARGET],
        radii=[proof.radius if proof else None for proof in proofs if provable],
    )


def choose_targets(scored: Scored, threshold: float, count: int, seed: int) -> list[int]:
    """Detected malicious files, in an order that every model shares, so that models get the same targets."""
    order = np.random.default_rng(seed).permutation(len(scored.samples))
    detected = scored.malicious & (scored.scores >= threshold)
    return sorted([int(i) for i in order if detected[i] and scored.samples[i].size <= LARGEST_TARGET][:count])


def _summary(run: Trials) -> AttackResult:
    attack = run.attack
    return AttackResult(
        family=attack.family,
        budget=attack.budget,
        relaxed=attack.relaxed,
        success_rate=share(run.evaded[run.applicable]),
        attempt_rate=share(run.scores[:, run.applicable] < run.threshold),
        not_applicable=int((~run.applicable).sum()),
        seconds=run.seconds,
    )


def _paper_robustness(trials: dict[str, Trials]) -> Rate:
    runs = [run for run in trials.values() if run.attack.family in PAPER_FAMILIES and run.applicable.any()]
    return min((share(run.survived[run.applicable]) for run in runs), default=Rate(0, 0))


def _worst_case(trials: dict[str, Trials]) -> Rate:
    """A file survives if no attack that applies to it evades. One that none applies to is not counted."""
    if not trials:
        return Rate(0, 0)
    tried = np.any([run.applicable for run in trials.values()], 0)
    evaded = np.any([run.evaded for run in trials.values()], 0)
    return share(~evaded[tried])


def _check_certificates(
    targets: list[Sample], proofs: list[Certificate | None], trials: dict[str, Trials]
) -> None:
    covered = [
        proof.radius * target.size if proof else -1 for target, proof in zip(targets, proofs, strict=True)
    ]
    edits = [proof.scattered_edits if proof else -1 for proof in proofs]
    for name, run in trials.items():
        within = (run.block_bytes <= covered) | (run.small_edits <= edits)
        broken = ((run.scores < run.threshold) & within).any(0)
        if broken.any():
            path = targets[int(broken.argmax())].path
            raise InternalError(
                f"{path} is certified, yet {name} evaded it within that proof: please report this bug"
            )
