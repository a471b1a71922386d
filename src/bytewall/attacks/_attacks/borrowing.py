"""Attacks that append content of the user's own files: benign to evade, or malicious to raise alarms."""

from collections.abc import Callable, Sequence

import numpy as np

from bytewall.attacks._attacks.goal import Generators
from bytewall.attacks._attacks.steering import open_files
from bytewall.attacks.attack import Attack, Outcome
from bytewall.attacks.splices import Edit
from bytewall.attacks.target import Target, for_each

_STEP_SHARE = 0.25  # of the iterations: trying another excerpt gains far less than a gradient step
_USUAL_RANK = 48
_WHOLE_FILES, _LARGEST_FLOOD = 3, 4 << 20


class _Borrowing(Attack):
    appends_only = relaxed = True

    def applies_to(self, target: Target) -> bool:
        return target.donors is not None

    def builds_on(self, earlier: Attack) -> bool:
        return isinstance(earlier, _Borrowing)


class BenignContent(_Borrowing):
    """After GAMMA (Demetrio et al. 2021). An added section would put the same bytes in the same place."""

    family, title = "benign-content", "benign content"

    def opening(self, target: Target) -> list[np.ndarray]:
        """The excerpts that the suffix starts as."""
        assert target.donors
        return target.donors.excerpts[:_USUAL_RANK]

    def run(self, targets: Sequence[Target], rngs: Generators, iterations: int) -> list[Outcome]:
        """Swap one excerpt at a time for another, and keep the swaps that help."""
        assert targets[0].donors
        excerpts, opening = targets[0].donors.excerpts, np.concatenate(self.opening(targets[0]))
        suffixes = [np.resize(opening, self.allowance(target)) for target in targets]
        pending = list(range(len(targets)))
        gaps_with = _rescorer(targets, suffixes)
        gaps = gaps_with(suffixes)
        for _ in range(int(_STEP_SHARE * iterations)):
            if not (active := [each for each in pending if gaps[each] > 0 and len(suffixes[each])]):
                break
            if 2 * len(active) <= len(pending):
                pending = active
                gaps_with = _rescorer([targets[each] for each in active], [suffixes[each] for each in active])
            trials = [
                _with_another_excerpt(suffixes[each], excerpts, rngs[each])
                if gaps[each] > 0
                else suffixes[each]
                for each in pending
            ]
            for each, trial, gap in zip(pending, trials, gaps_with(trials), strict=True):
                if gap < gaps[each]:
                    suffixes[each], gaps[each] = trial, gap
        return [Outcome(Edit.insertion(len(each), own)) for each, own in zip(targets, suffixes, strict=True)]


class FalseAlarm(BenignContent):
    """The same the other way. A monotone detector cannot be talked out of evidence, wherever it lies."""

    family, title, aims_at_malicious = "false-alarm", "malicious content", False

    def opening(self, target: Target) -> list[np.ndarray]:
        assert target.donors
        if not target.detector.scorer.certifies:
            return super().opening(target)
        donor = target.donors.files[0]
        evidence = target.detector.scorer.evidence_in(donor, target.threshold)
        if not len(evidence.offsets):
            return super().opening(target)
        # The strings of the sum that needs the least, with the strongest first.
        worth = np.add.reduceat(np.append(evidence.drops, 0), evidence.firsts[:-1]) * (
            np.diff(evidence.firsts) > 0
        )
        needed = np.bincount(evidence.sums, worth[evidence.channels], len(evidence.fatal)) - evidence.fatal
        channels = evidence.channels[(evidence.sums == needed.argmin()) & (worth[evidence.channels] > 0)]
        copies = evidence.firsts[channels[np.argsort(-worth[channels], kind="stable")]]
        spans = zip(evidence.offsets[copies], evidence.widths[copies], strict=True)
        return [donor[offset : offset + width] for offset, width in spans] + super().opening(target)


class Flood(_Borrowing):
    """Any amount of benign content, which is what the certificates allow."""

    family, title, budgeted = "flood", "benign flood", False

    def run(self, targets: Sequence[Target], rngs: Generators, iterations: int) -> list[Outcome]:
        donors = targets[0].donors
        assert donors
        everything = np.concatenate(donors.files)[:_LARGEST_FLOOD]
        best_excerpts = np.concatenate(donors.excerpts[:_USUAL_RANK])

        def flood(target: Target) -> Outcome:
            repeated = np.resize(best_excerpts, min(4 * len(target), 4 * _LARGEST_FLOOD))
            tried = []
            for suffix in [best_excerpts, *donors.files[:_WHOLE_FILES], repeated, everything][:iterations]:
                edit = Edit.insertion(len(target), suffix)
                tried.append((target.gaps([edit])[0], edit))
                if tried[-1][0] <= 0:
                    break
            return Outcome(min(tried, key=lambda pair: pair[0])[1])

        return for_each(flood, targets)


def _with_another_excerpt(
    suffix: np.ndarray, excerpts: list[np.ndarray], rng: np.random.Generator
) -> np.ndarray:
    excerpt = excerpts[int(rng.exponential(_USUAL_RANK)) % len(excerpts)]
    size = min(len(excerpt), -(-len(suffix) // int(rng.integers(1, 5))))
    source, start = rng.integers(len(excerpt) - size + 1), rng.integers(len(suffix) - size + 1)
    return np.concatenate([suffix[:start], excerpt[source : source + size], suffix[start + size :]])


def _rescorer(
    targets: Sequence[Target], suffixes: list[np.ndarray]
) -> Callable[[list[np.ndarray]], np.ndarray]:
    """From suffixes of these lengths to the targets' gaps. A net encodes only the suffixes again."""
    first = targets[0]
    if first.detector.scorer.differentiable:
        _, patch = open_files(targets).append(suffixes)
        return lambda trials: first.gaps_at(patch.write(np.concatenate(trials)))
    contents = [target.content for target in targets]
    return lambda trials: first.gaps_at(
        first.detector.score(map(np.concatenate, zip(contents, trials, strict=True)))
    )
