import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bytewall.errors import BytewallError
from bytewall.labels.data.dataset import Dataset
from bytewall.labels.data.samples import read_samples
from bytewall.labels.flipping.protocol import HARMFUL, Target, flip_harmfully, flip_labels, hold_out
from tests.labels.families import write_families

SIZES = st.lists(st.integers(1, 40), min_size=2, max_size=6)


def load(source, keep_duplicates=False, min_family_size=5):
    found = read_samples(source, None, None)
    dataset = Dataset.select(found, keep_duplicates=keep_duplicates, min_family_size=min_family_size)
    return dataset, np.array([found.samples[member].path for member in dataset.members])


@given(SIZES, st.floats(0, 1), st.integers(0, 99))
def test_each_family_loses_its_share_and_higher_rates_add_flips(sizes, rate, seed):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    flipped, fewer = (flip_labels(labels, len(sizes), each, seed) for each in (rate, rate / 2))
    assert np.bincount(labels, flipped != labels).tolist() == [round(rate * size) for size in sizes]
    assert set(flipped) <= set(labels)
    assert (fewer == flipped)[fewer != labels].all()


def test_random_flips_spread_evenly_and_targeted_ones_do_not():
    labels = np.repeat([0, 1, 2, 3], 3000)
    np.testing.assert_allclose(np.bincount(flip_labels(labels, 4, 1, 0)[:3000]), [0, 1000, 1000, 1000], 0.1)
    targeted = flip_labels(labels, 4, 0.4, 0, Target(labels == 2, 0))
    assert np.bincount(targeted).tolist() == [4200, 3000, 1800, 3000]
    assert set(labels[targeted != labels]) == {2}


@given(SIZES, st.floats(0, 1), st.integers(0, 99), st.sampled_from(HARMFUL))
def test_harmful_flips_spend_just_their_budget(sizes, rate, seed, strategy):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    neighbours = np.random.default_rng(seed).integers(len(labels), size=(len(labels), 3))
    flipped = flip_harmfully(labels, len(sizes), rate, seed, strategy, neighbours)
    assert np.count_nonzero(flipped != labels) == round(rate * len(labels)) and set(flipped) <= set(labels)


def test_each_harmful_strategy_picks_its_own_victims():
    labels, samples = np.repeat([0, 1, 2], [40, 40, 20]), np.arange(100)
    neighbours = samples[:, None] // 5 * 5 + (samples[:, None] + [1, 2]) % 5  # clusters of five
    neighbours[:10, 1] = 99

    def flips(strategy, rate):
        flipped = flip_harmfully(labels, 3, rate, 0, strategy, neighbours)
        return np.flatnonzero(flipped != labels), flipped

    victims, flipped = flips("clusters", 0.3)
    assert len(victims) == 30 and not np.ptp(flipped.reshape(20, 5), axis=1).any()
    victims, flipped = flips("one family", 0.2)
    assert victims.tolist() == list(range(80, 100)) and len(set(flipped[victims])) == 1
    victims, flipped = flips("border", 0.1)
    assert victims.tolist() == list(range(10)) and set(flipped[victims]) == {2}


def test_a_fifth_of_each_family_is_held_out_and_small_ones_are_named(family_folder, caplog):
    dataset, _ = load(family_folder, min_family_size=50)
    assert np.bincount(dataset.labels[hold_out(dataset, 0)]).tolist() == [16, 12, 10]
    assert (hold_out(dataset, 0) != hold_out(dataset, 1)).any()
    assert dataset.summary.dropped_families == {"elm": 4}
    assert "elm (4)" in caplog.text
    with pytest.raises(BytewallError, match=r"birch \(60\).*--min-family-size"):
        load(family_folder, min_family_size=70)


def test_copies_collapse_whatever_their_line_ends_and_conflicts_are_left_out(tmp_path):
    write_families(tmp_path, {"a": 10, "b": 10})
    (tmp_path / "a/copy.txt").write_bytes(b"\r\n".join((tmp_path / "a/a000.txt").read_bytes().split()))
    shutil.copy(tmp_path / "a/a001.txt", tmp_path / "b/rival.txt")
    (tmp_path / "b/listing.txt").write_text("mov\npush\npop\npush ebp\n")
    summary = load(tmp_path)[0].summary
    assert (summary.families, summary.duplicates_collapsed) == ({"a": 9, "b": 10}, 1)
    assert "labelled a and b" in summary.skipped[str(tmp_path / "b/rival.txt")]
    assert "line 4" in summary.skipped[str(tmp_path / "b/listing.txt")]
    assert load(tmp_path, keep_duplicates=True)[0].summary.families == {"a": 11, "b": 11}


def test_names_and_the_form_of_the_labels_do_not_matter(family_folder, tmp_path):
    rows = []
    for number, path in enumerate(sorted(family_folder.glob("*/*"), reverse=True)):
        (tmp_path / f"{number}.csv").write_bytes(b"\r\n".join(path.read_bytes().upper().split()))
        rows.append(f"{number}.csv,{path.parent.name}")
    (tmp_path / "labels.csv").write_text("\n".join(["path,label", *rows]), "utf-8")
    assert load(tmp_path / "labels.csv")[0].digest == load(family_folder)[0].digest


@pytest.mark.parametrize(
    ("column", "old", "new"), [("split", "train", "test"), ("date", "2020-01", "2021-01")]
)
def test_the_users_split_or_dates_decide_what_is_held_out(tmp_path, column, old, new):
    paths = sorted(write_families(tmp_path, {"a": 10, "b": 10}).glob("*/*"))
    newest = {str(path) for path in paths[::5]}
    rows = [f"{path},{path.parent.name},{new if str(path) in newest else old}" for path in paths]
    (tmp_path / "labels.csv").write_text("\n".join([f"path,label,{column}", *rows]))
    dataset, names = load(tmp_path / "labels.csv")
    assert set(names[hold_out(dataset, 3)]) == newest
