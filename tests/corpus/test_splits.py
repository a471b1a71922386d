import hashlib
from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bytewall.corpus.sample import Sample
from bytewall.corpus.splits import require_both_classes, split
from bytewall.errors import BytewallError


def make(label, numbers, dated=False, split=None):
    digests = {number: hashlib.sha256(f"{label}{number}".encode()).hexdigest() for number in numbers}
    return [
        Sample("x", 1, digest, label, number if dated else None, split) for number, digest in digests.items()
    ]


def parts(samples, seed=0):
    splits = split(samples, seed)
    return splits.train, splits.validation, splits.test


def counts(samples):
    return [Counter(sample.label for sample in part) for part in parts(samples)]


@pytest.mark.parametrize(("total", "held_out"), [(2, 0), (3, 1), (100, 20), (15_000, 2000), (30_000, 3000)])
def test_sizes_for_each_class(total, held_out):
    _, validation, test = counts(make("benign", range(total)) + make("malicious", range(10)))
    assert validation == test == Counter(benign=held_out, malicious=2)


@given(
    st.lists(st.integers(0, 40)), st.lists(st.integers(0, 40)), st.booleans(), st.randoms(), st.integers(0, 9)
)
def test_splits_partition_keep_copies_together_and_ignore_order_and_names(
    benign, malicious, dated, rng, seed
):
    samples = [each for number in benign for each in make("benign", [number], dated)]
    samples += [each for number in malicious for each in make("malicious", [number], dated)]
    digests = [[sample.digest for sample in part] for part in parts(samples, seed)]
    assert sorted(digest for part in digests for digest in part) == sorted(each.digest for each in samples)
    assert sum(len(set(part)) for part in digests) == len({sample.digest for sample in samples})
    assert all(part == sorted(part) for part in digests)
    renamed = [replace(sample, path=str(rng.random())) for sample in rng.sample(samples, len(samples))]
    assert [[sample.digest for sample in part] for part in parts(renamed, seed)] == digests


def test_the_seed_changes_the_split():
    samples = make("benign", range(50))
    assert parts(samples, 0) != parts(samples, 1)


def test_time_splits_cut_all_classes_at_the_same_dates():
    train, validation, test = parts(
        make("benign", range(0, 90, 2), True) + make("malicious", range(100), True)
    )
    assert max(each.date for each in train) <= min(each.date for each in validation)
    assert max(each.date for each in validation) <= min(each.date for each in test)


def test_classes_from_different_periods_are_cut_apart_with_a_warning(caplog):
    *_, test = parts(make("benign", range(10), True) + make("malicious", range(50, 60), True))
    assert sorted(sample.date for sample in test) == [8, 9, 58, 59]
    assert "different periods" in caplog.text


def test_the_users_split_wins_over_dates_and_validation_comes_out_of_train():
    own_test = make("benign", range(3), True, "test")
    train, validation, test = parts(own_test + make("benign", range(3, 13), True, "train"))
    assert set(test) == set(own_test)
    assert (len(train), sorted(sample.date for sample in validation)) == (8, [11, 12])


def test_unassigned_samples_fill_only_what_their_class_lacks():
    samples = make("malicious", [99], split="test") + make("malicious", range(10)) + make("benign", range(10))
    assert counts(samples) == [
        *({"malicious": 8, "benign": 6}, {"malicious": 2, "benign": 2}, {"malicious": 1, "benign": 2})
    ]


def test_a_single_part_is_not_a_split():
    assert counts(make("benign", range(10), split="test")) == [{"benign": 6}, {"benign": 2}, {"benign": 2}]


def test_one_class_is_not_enough():
    require_both_classes(make("benign", [1]) + make("zbot", [1]), "the data")
    with pytest.raises(BytewallError, match="the data has 0 benign and 2 malicious"):
        require_both_classes(make("malicious", [1, 2]), "the data")
