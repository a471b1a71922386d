"""How `train` fits and updates rules."""

import os
from dataclasses import fields
from typing import Any, ClassVar

from bytewall.corpus.loading import Sources, source_names
from bytewall.detectors.detector import Detector
from bytewall.errors import BytewallError
from bytewall.progress import log
from bytewall.rules.learning.settings import NO_BUNDLED_SET, RuleSettings
from bytewall.rules.ruleset import NATURAL_THRESHOLDS, RuleSet
from bytewall.training.fit import Fit
from bytewall.training.settings import Settings
from bytewall.training.trainer import Run

_NOTABLE_SHARE = 0.1  # of the rules
_INHERITED = ("fpr", "tolerate_flips", "goodware")


class RuleTrainer:
    settings_class: ClassVar[type[Settings]] = RuleSettings
    needs_validation: ClassVar[bool] = False
    forgets: ClassVar[bool] = False
    natural_thresholds: ClassVar[tuple[float, float] | None] = NATURAL_THRESHOLDS

    def settings(self, detector: Detector, given: dict[str, Any]) -> RuleSettings:
        if given.get("method", "plain") != "plain":
            raise BytewallError(f"the method {given['method']} is for networks; rules need no augmentation")
        own = {each.name: given[each.name] for each in fields(RuleSettings) if each.name in given}
        if ignored := [name.replace("_", "-") for name in given if name not in own]:
            log.warning("rules have no use for --%s; --arch chooses a network", ", --".join(ignored))
        parent = detector.training.get("started_from", {})
        chosen = {name: parent[name] for name in _INHERITED if name in parent} | own
        chosen["goodware"] = _goodware_named(chosen.get("goodware") or [])
        return RuleSettings(**chosen)

    def require_enough(self, run: Run) -> None:
        if not (run.parent or any(each.malicious for each in run.splits.train)):
            raise BytewallError(
                "there is no malicious training file to learn from; name some with malicious=PATH, or see "
                "how the data is read and split with `bytewall inspect`"
            )

    def fit(self, run: Run, settings: RuleSettings) -> Fit:
        from bytewall.rules.learning.fitting import fit  # which loads Numba

        return fit(run, settings)

    def check_threshold(self, detector: Detector, threshold: float) -> None:
        """A rule that cannot reach the threshold is lost."""
        rules = detector.scorer
        assert isinstance(rules, RuleSet)
        before, after = (int(rules.can_reach(each).sum()) for each in (detector.threshold, threshold))
        if before - after > _NOTABLE_SHARE * before:
            log.warning(
                "%d of %d rules cannot reach the new threshold, so it will detect much less. To stop the "
                "false positives alone, update the model: `bytewall train benign=FOLDER --start-from MODEL`",
                *(before - after, before),
            )


def _goodware_named(sources: Sources) -> tuple[str, ...] | None:
    """Paths are made absolute, so that an update finds the same sets from any folder."""
    names = [
        NO_BUNDLED_SET if name.lower() == NO_BUNDLED_SET else os.path.abspath(name)
        for name in source_names(sources)
    ]
    for name in names:
        if name != NO_BUNDLED_SET and not os.path.isfile(name):
            raise BytewallError(
                f"{name}: no such goodware set; --goodware takes a file from `bytewall goodware`, or none"
            )
    return tuple(dict.fromkeys(names)) or None
