"""Going on from a model with new files: which are learnt, which are held out, and what came of it."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain, compress
from operator import attrgetter

from bytewall.corpus.labels.vocabulary import SPLITS, TEST, TRAIN, VALIDATION
from bytewall.corpus.sample import Sample
from bytewall.corpus.splits import (
    Splits,
    group_near_copies,
    held_out_size,
    split,
)
from bytewall.detectors.detector import Detector
from bytewall.detectors.rates import Detection, detection_rates
from bytewall.errors import BytewallError
from bytewall.training.fit import Retired
from bytewall.training.held_out import held_out_by_user, with_fresh_validation
from bytewall.training.trainer import trainer_of
from bytewall.training.version_1 import split_file_by_file

_HOLD_OUT = 0.1


@dataclass(frozen=True)
class Update:
    """Of the `new_files`, those `held_out` were not learnt. `before` has the parent's test rates.

    `false_positives` were learnt as benign, whatever they are like; a network may leave some `still_flagged`.
    `still_missed` are new malicious files that it trained on, and does not detect.
    """

    new_files: int
    held_out: dict[str, list[str]]
    before: Detection
    false_positives: list[str]
    still_flagged: list[str]
    still_missed: list[str]
    retired_rules: list[Retired]


def check_options(start_from: object, false_positives: object, hold_out: float | None) -> None:
    if start_from is None and (false_positives or hold_out is not None):
        raise BytewallError(
            "--false-positives and --hold-out are for an update; name a model with --start-from"
        )
    if not 0 <= (hold_out or 0) <= 0.5:
        raise BytewallError(f"hold_out is a fraction from 0 to 0.5 (0.1 is 10%), not {hold_out}")


def has_other_data(parent: Detector, samples: Sequence[Sample]) -> bool:
    """Whether these differ from the files that it was made from. Of an imported model, that is not known."""
    seed = parent.training.get("seed")
    if type(seed) is not int or not len(parent.seen):
        return False
    if parent.training.get("corpus_files", len(samples)) != len(samples):
        return True
    as_made = split(samples, seed), split(samples, seed, keep_few=True), split_file_by_file(samples, seed)
    return not any(parent.has_seen([*each.train, *each.validation]).all() for each in as_made)


def flagged_benign(parent: Detector, samples: Sequence[Sample]) -> list[Sample]:
    """The parent's false positives, but for those that the user holds out."""
    fixed = held_out_by_user(samples)
    benign = [each for each in samples if not each.malicious and each not in fixed]
    scored = parent.score_samples(benign)
    return list(compress(scored.samples, scored.scores >= parent.threshold))


def with_reported(samples: Sequence[Sample], reported: Sequence[Sample]) -> list[Sample]:
    """A report that a file is a false positive overrules its label in the data."""
    return sorted({each.digest: each for each in (*samples, *reported)}.values(), key=attrgetter("digest"))


def split_update(detector: Detector, samples: Sequence[Sample], seed: int, hold_out: float | None) -> Splits:
    """Everything is learnt but the user's held-out files and a share of the new ones, drawn by hash.

    Dates play no part: the newest files are what an update is for.
    """
    is_cleared, fixed = detector.was_reported(samples), held_out_by_user(samples)
    cleared, others = list(compress(samples, is_cleared)), list(compress(samples, ~is_cleared))
    parts = {each: fixed.get(each, TRAIN) for each in others}
    needs_validation = trainer_of(detector.architecture).needs_validation
    if needs_validation:  # those of the parent can serve again
        untrained = detector.untrained(
            list(compress(others, detector.only_calibrated_on(others))), among=others
        )
        parts |= {each: VALIDATION for each in untrained if parts[each] == TRAIN}
    test_share = 0 if TEST in parts.values() else _HOLD_OUT if hold_out is None else hold_out
    for malicious in False, True:
        own = [each for each in others if each.malicious == malicious]
        groups = _spare_groups(detector, [each for each in own if parts[each] == TRAIN], seed)
        tested = int(test_share * len(groups))
        lacking = held_out_size(len(own)) - sum(parts[each] == VALIDATION for each in own)
        validated = max(0, min(lacking, (len(groups) + 1) // 2)) if needs_validation else 0
        parts |= dict.fromkeys(chain(*groups[:tested]), TEST)
        parts |= dict.fromkeys(chain(*groups[tested : tested + validated]), VALIDATION)
    splits = Splits(*([each for each in others if parts[each] == part] for part in SPLITS))
    if needs_validation:
        splits = with_fresh_validation(detector, splits)
    return replace(splits, train=sorted([*splits.train, *cleared], key=attrgetter("digest")))


def _spare_groups(detector: Detector, samples: list[Sample], seed: int) -> list[list[Sample]]:
    """Groups of new near-copies, in the order in which they are held out. Each family keeps one to learn."""
    groups = group_near_copies(detector.unseen(samples))
    groups.sort(key=lambda group: hashlib.sha256(f"{seed}:{group[0].digest}".encode()).digest())
    left = Counter(group[0].family for group in groups)
    spare = []
    for group in groups:
        left[family := group[0].family] -= 1
        if left[family] or not family:
            spare.append(group)
    return spare


def summarise(
    parent: Detector, detector: Detector, splits: Splits, tested: Sequence[Sample], retired: list[Retired]
) -> Update:
    def new(samples: Sequence[Sample]) -> list[Sample]:
        return list(compress(samples, ~parent.has_seen(samples)))

    def paths(samples: Iterable[Sample]) -> list[str]:
        return sorted(each.path for each in samples)

    reported = list(compress(splits.train, detector.was_reported(splits.train)))
    before = parent.score_samples(tested)
    after = detector.score_samples([*reported, *(each for each in new(splits.train) if each.malicious)])
    flagged = after.scores >= detector.threshold
    return Update(
        new_files=len(new(splits.everything())),
        held_out={VALIDATION: paths(new(splits.validation)), TEST: paths(new(splits.test))},
        before=detection_rates(before.scores, before.malicious, parent.threshold),
        false_positives=paths(reported),
        still_flagged=paths(compress(after.samples, flagged & ~after.malicious)),
        still_missed=paths(compress(after.samples, ~flagged & after.malicious)),
        retired_rules=retired,
    )
