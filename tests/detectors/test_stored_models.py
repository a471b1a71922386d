"""Model files that were written in format version 1 must open, and score alike, for ever."""

import json
from pathlib import Path

import pytest

import bytewall

STORED = Path(__file__).parent / "version_1"
EXPECTED = json.loads((STORED / "scores.json").read_text())


@pytest.mark.parametrize("name", EXPECTED)
def test_a_version_1_model_scores_as_it_did(name):
    detector = bytewall.load(STORED / name)
    assert (detector.threshold, detector.training, detector.seen.tolist()) == (0.25, {"method": "plain"}, [7])
    assert detector.score([bytes(range(256)) * 5, b"short"]).tolist() == pytest.approx(
        EXPECTED[name], abs=1e-4
    )
