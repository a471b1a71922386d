"""Each step of choosing rules, on candidates whose counts are given."""

from types import SimpleNamespace

import numpy as np
import pytest

from bytewall.detectors.calibration import calibrate
from bytewall.detectors.detector import Detector
from bytewall.rules.grams import GramTable, grams_of
from bytewall.rules.learning import learner
from bytewall.rules.learning.candidates import Candidates
from bytewall.rules.learning.selection import Seed, Selection
from bytewall.rules.learning.tally import NO_VETO, SEVERAL_VETOES, Tally
from bytewall.rules.learning.threshold import inherited_threshold, set_threshold
from bytewall.rules.ruleset import Rule, RuleSet
from tests.evaluation.tiny import samples_of
from tests.imitations import make_pe
from tests.rules.families import detector_of

GRAMS = grams_of(np.arange(1, 41, dtype=np.uint64) << np.uint64(56))  # each is at its own index in a table
FILES = 4


def counted():
    """One seed's 40 words. All five files of its family hold each, and no other file does."""
    places = np.arange(len(GRAMS))
    candidates = Candidates(GramTable(GRAMS), np.array([0, len(GRAMS)]), places, 100 * places, places >= 0)
    tally = Tally(None, candidates, np.arange(FILES))
    tally.variants[:] = tally.holders[:] = tally.group_files[:] = 5
    tally.groups[:] = 1
    return Selection(candidates, tally, FILES), tally


def seed(doubtful=False, caution=1):
    return Seed(0, 100 * len(GRAMS), "family", doubtful, caution)


def rules_of(selection, *seeds):
    for each in seeds or [seed()]:
        selection.learn(each)
    return {rule.kind: rule for rule in selection.rules}


def places_of(rule):
    return np.flatnonzero(np.isin(GRAMS, rule.grams)).tolist()


def test_a_benign_file_that_nearly_matches_raises_the_scale_and_is_scored_without_that():
    selection, tally = counted()
    tally.vetoer[:3] = 2
    core = rules_of(selection)["core"]
    assert places_of(core) == list(range(3, 15))
    assert core.scale == pytest.approx(6 * (12 + 10 * 3 + 30) / (12 + 30))
    assert selection.left_out.tolist() == [0, 0, 3 / 6, 0]


def test_what_a_few_families_share_is_a_library_and_what_many_share_is_a_trait():
    selection, tally = counted()
    tally.groups[:10], tally.groups[10:20], tally.group_files[:20] = 3, 8, 40
    assert places_of(rules_of(selection)["shared"]) == list(range(10, 40))


def test_a_seed_that_holds_earlier_rules_gets_none_of_its_own():
    selection, _ = counted()
    rules_of(selection, seed(), seed())
    assert [rule.kind for rule in selection.rules] == ["core", "text", "shared", "build"]


def test_a_doubted_seed_teaches_only_what_three_variants_hold():
    selection, tally = counted()
    tally.variants[:30] = 2
    assert places_of(rules_of(selection, seed(doubtful=True))["text"]) == list(range(30, 40))


def test_once_labels_are_noisy_a_less_certain_seed_needs_more_matches():
    assert learner._cautions(np.array([0.3, *[0.0] * 99])).tolist() == [1] * 100
    unsure, *_, sure = learner._cautions(np.array([0.3, 0.3, *[0.0] * 8]))
    scales = [rules_of(counted()[0], seed(caution=each))["core"].scale for each in (sure, unsure)]
    assert scales[0] == 6 and scales[1] > 12


def test_an_inherited_rule_loses_what_new_benign_files_hold():
    selection, tally = counted()
    tally.vetoer[:2], tally.vetoer[2] = 1, SEVERAL_VETOES
    selection.inherit(Rule(GRAMS[:10], 4, "core"))
    assert (places_of(selection.rules[0]), selection.left_out[1]) == (list(range(3, 10)), 2 / 4)


@pytest.mark.parametrize(("suspect", "variants", "outvoted"), [(1, 3, [1]), (1, 2, []), (2, 3, [])])
def test_three_variants_outvote_one_suspect_benign_file(suspect, variants, outvoted):
    selection, tally = counted()
    tally.vetoer[:], tally.variants[:] = 1, variants
    assert selection.cores([seed()], np.arange(FILES) == suspect)[1] == outvoted


def test_a_doubted_benign_file_vetoes_unless_it_matches_a_core_or_is_outvoted(monkeypatch):
    (_, tally), added = counted(), []
    tally.vetoer[:2], tally.add_benign = [2, 3], added.extend
    monkeypatch.setattr(learner, "best_scores", lambda *_: np.array([1.0, 0.9]))  # of files 0 and 1
    every = np.ones(FILES, bool)
    roles = learner.Roles(~every, every, np.arange(FILES) < 2, np.arange(FILES), every)
    settled = learner._settle_vetoes(None, roles, tally, RuleSet(), outvoted=[2])
    assert settled.vetoing.tolist() == [False, True, False, True]
    assert (added, tally.vetoer[:2].tolist()) == ([1], [NO_VETO, 3])


def test_files_that_the_parent_trained_on_set_no_threshold(tmp_path):
    samples = samples_of(tmp_path, [make_pe(number) for number in range(FILES)])
    (detector := Detector(RuleSet())).remember(samples[:3], [])
    every = np.ones(FILES, bool)
    roles = learner.Roles(~every, every, ~every, np.arange(FILES), every)
    found = set_threshold(detector, samples, np.zeros(FILES), roles, None)
    assert (found.files, found.fpr) == (1, 0.5)


@pytest.mark.parametrize(("flagged", "promised"), [(1, 0.01), (10, 0.055)])
def test_an_update_keeps_the_threshold_and_pools_the_evidence_for_its_rate(flagged, promised):
    detector, files = detector_of(), [SimpleNamespace(malicious=False, digest="0")] * 100
    detector.training["started_from"] = {"calibrated_fpr": 0.01}
    found = inherited_threshold(detector, files, 2.0 * (np.arange(100) < flagged), None)
    assert (found.threshold, found.fpr) == (1, promised)


def test_a_few_files_that_were_set_aside_still_count_as_false_positives():
    found = calibrate(np.zeros(999), [""] * 999, natural=(1, 1.5), set_aside=np.array([0.5, *[2] * 10]))
    assert (found.threshold, found.fpr) == (1, (3 + 1) / 1000)
