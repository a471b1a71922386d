"""A threshold's evidence adds up over calibrations, and a few files never loosen a model."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bytewall
from bytewall.detectors.calibration import kept
from tests.evaluation.test_detection import GRAMS, write_scored
from tests.rules.families import detector_of, write_families


def model(threshold, earlier=(), **training):
    detector = detector_of((GRAMS, 1), threshold=threshold)
    detector.benign_scores, detector.training = np.array(earlier, float), training
    return detector


def clean(folder, scores):
    return write_scored(folder, [("benign", held) for held in scores])


@pytest.mark.parametrize("fpr", [None, 0.001, 0.02])
@pytest.mark.parametrize("evidence", [{}, {"earlier": [0] * 390}, {"calibrated_fpr": 0.01}])
def test_twenty_clean_files_do_not_lower_the_threshold(tmp_path, caplog, evidence, fpr):
    result = bytewall.calibrate(model(1.476, **evidence), clean(tmp_path, [0] * 19 + [1]), fpr=fpr)
    files = 20 + len(evidence.get("earlier", ())) + 99 * ("calibrated_fpr" in evidence)
    assert (result.threshold, result.calibrated_fpr, result.pooled_files) == (1.476, 1 / (files + 1), files)
    assert "cannot fall" in caplog.text


def test_one_high_file_among_eight_counts_as_one_among_all(tmp_path):
    earlier = [3] * 3 + [0] * 288  # for 1.37%
    result = bytewall.calibrate(model(2, earlier), clean(tmp_path, [3] + [0] * 7), fpr=0.02)
    assert (result.threshold, result.calibrated_fpr) == (2, 5 / 300)
    assert kept(2, np.array(earlier), np.array([3] + [0] * 7)).fpr == 5 / 300


def test_enough_files_lower_it_only_as_far_as_the_earlier_ones_allow(tmp_path):
    result = bytewall.calibrate(model(8, [5] * 30 + [0] * 70), clean(tmp_path, [1] * 19), fpr=0.05)
    assert 5 < result.threshold < 5.01 and result.calibrated_fpr == 1 / 20


def test_files_that_clearly_differ_are_not_drowned_by_the_earlier_ones(tmp_path):
    result = bytewall.calibrate(model(2, [0] * 5000), clean(tmp_path, [4] * 8 + [0] * 12), fpr=0.01)
    assert result.threshold > 4 and result.calibrated_fpr == 1 / 21


def test_the_evidence_is_stored_and_a_file_counts_once(tmp_path):
    trained = bytewall.train(write_families(tmp_path / "data"), tmp_path / "0")
    files = clean(tmp_path / "clean", [0] * 5)
    for step in range(2):
        result = bytewall.calibrate(tmp_path / f"{step}", files, tmp_path / f"{step + 1}")
        assert result.pooled_files == trained.calibration_files + 5


SCORES = st.lists(st.integers(0, 9), min_size=1, max_size=12)


@given(SCORES, SCORES, st.integers(1, 9), st.sampled_from([None, 0.01, 0.1, 0.3]))
def test_the_promise_covers_every_file_so_far(tmp_path_factory, earlier, new, threshold, fpr):
    result = bytewall.calibrate(model(threshold, earlier), clean(tmp_path_factory.mktemp("c"), new), fpr=fpr)
    flagged = sum(score >= result.threshold for score in earlier + new)
    assert result.calibrated_fpr >= (flagged + 1) / (len(earlier + new) + 1)
    assert result.threshold >= threshold or len(new) + 1 >= 1 / (fpr or 0.001)
