import math
import random

import numpy as np
import pytest
from scipy.sparse import random_array
from sklearn.svm import LinearSVC

from bytewall.rules.traits import examples
from bytewall.rules.traits.examples import Examples, joined, package_examples, words_of
from bytewall.rules.traits.learning import calibrated_traits
from bytewall.rules.traits.svm import fit_svm
from tests.rules.families import words

COMMON, KIT, TOOLCHAIN = (words(random.Random(name), 300) for name in ("common", "kit", "toolchain"))
NONE = Examples.of([], [])


def program(group, number=0, extra=()):
    own, rng = random.Random(group), random.Random(f"{group} {number}")
    usual = own.sample(COMMON, 60) + words(own, 20) + list(extra)
    return b"".join(word for word in usual if rng.random() < 0.9)


def examples_of(groups, extra=(), variants=2):
    files = [words_of([program(group, number, extra)]) for group in groups for number in range(variants)]
    return Examples.of(files, np.repeat(groups, variants))


def suspicious(traits, groups, extra=()):
    return np.mean([traits.score(program(group, 9, extra)) >= traits.threshold for group in groups])


def test_the_machine_is_scikit_learns():
    rng = np.random.default_rng(0)
    held = random_array((80, 50), density=0.2, format="csr", rng=rng).sign()
    signs, costs, scales = rng.choice([-1.0, 1.0], 80), rng.uniform(0.5, 3, 80), rng.uniform(1, 4, 50)
    norms, rows = np.sqrt(held @ scales**2), np.arange(60)
    matrix, dense = (held.indptr, held.indices, 1 / norms, scales), held.toarray() * scales / norms[:, None]
    theirs = LinearSVC(tol=1e-8).fit(dense[rows], signs[rows], costs[rows])
    ours = fit_svm(rows, matrix, signs, np.ones(80), costs, np.ones(50, bool))
    np.testing.assert_allclose(ours, [*theirs.coef_[0], *theirs.intercept_], atol=0.03)
    limited = fit_svm(rows, matrix, signs, np.ones(80), costs, np.arange(50) < 25)
    assert limited[25:50].max() == 0 < min(ours[25:50].max(), limited[:25].max())


def test_what_families_share_finds_new_ones_at_the_promised_rate():
    traits = calibrated_traits(examples_of(range(12), KIT[:30]), examples_of(range(100, 300)), NONE)
    assert traits.fpr == pytest.approx(0.01) and traits.tpr == 1
    assert suspicious(traits, range(1000, 1050), KIT[:30]) == 1
    assert suspicious(traits, range(2000, 3000)) <= 0.02


def test_nothing_is_suspicious_if_the_families_share_nothing():
    traits = calibrated_traits(examples_of(range(60)), examples_of(range(100, 200)), NONE)
    assert traits.threshold == math.inf and math.isfinite(traits.score(program(0)))


def test_nothing_is_suspicious_if_only_a_few_families_are_alike():
    malware = Examples.concatenated([examples_of(range(50)), examples_of(range(50, 60), TOOLCHAIN)])
    traits = calibrated_traits(malware, examples_of(range(100, 200)), NONE)
    assert traits.score(program(1000, extra=TOOLCHAIN)) > 0.5 and traits.threshold == math.inf


def test_a_few_benign_groups_promise_less_and_leave_the_threshold_at_the_boundary():
    traits = calibrated_traits(examples_of(range(12), KIT[:30]), examples_of(range(100, 109)), NONE)
    assert (traits.threshold, traits.fpr) == (0, pytest.approx(0.1))


def test_one_family_alone_makes_no_word_count_for_malware():
    malware = Examples.concatenated([examples_of([0], KIT[:9], 4), examples_of([1, 2], KIT[9:18])])
    benign = Examples.concatenated([examples_of([50], KIT[:9], 1), examples_of(range(100, 150))])
    traits = calibrated_traits(malware, benign, NONE)
    assert max(word.attribution for word in traits.weigh(b"".join(KIT[:9])).words) <= 0
    assert min(word.attribution for word in traits.weigh(b"".join(KIT[9:18])).words) > 0


def test_goodware_speaks_for_a_toolchain_that_the_benign_files_lack():
    malware, benign = examples_of(range(8), TOOLCHAIN + KIT[:40]), examples_of(range(100, 200))
    goodware = Examples.concatenated([examples_of(range(300, 320), TOOLCHAIN), examples_of(range(400, 500))])
    without, informed = (calibrated_traits(malware, benign, each) for each in (NONE, goodware))
    assert suspicious(without, range(1000, 1100), TOOLCHAIN) == 1
    assert suspicious(informed, range(1000, 1100), TOOLCHAIN) <= 0.1
    assert suspicious(informed, range(1000, 1100), TOOLCHAIN + KIT[:40]) >= 0.9


def test_goodware_can_stand_for_all_the_benign_files():
    malware = examples_of(range(8), KIT[:30])
    assert calibrated_traits(malware, NONE, NONE) is None
    traits = calibrated_traits(malware, NONE, examples_of(range(200)))
    assert suspicious(traits, range(1000, 1050), KIT[:30]) == 1


def test_a_goodware_set_keeps_a_file_of_each_package_before_a_second_of_any(monkeypatch):
    packages = [[[program(group, number)] for number in range(6)] for group in range(30)]
    assert np.array_equal(package_examples(packages[0]).keys, package_examples(packages[0][::-1]).keys)
    monkeypatch.setattr(examples, "_STORED_WORDS", 3000)
    kept = joined(map(package_examples, [*packages, []]))
    assert 2900 < len(kept.keys) <= 3000
    assert len(set(kept.groups)) == 30 and set(np.unique_counts(kept.groups).counts) == {1, 2}
    restored = Examples.restore(kept.arrays())
    assert all(np.array_equal(array, vars(restored)[name]) for name, array in vars(kept).items())
    assert not len(Examples.restore(joined([]).arrays()))


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("version", lambda version: version + 1),
        ("vocabulary", lambda words: words[:5]),
        ("members", lambda members: members[1:]),
        ("members", lambda members: members.astype(np.int64)),
        ("sizes", lambda sizes: sizes + np.array([1000, -1000])),
        ("groups", lambda groups: groups[1:]),
    ],
)
def test_damaged_examples_are_refused(name, damage):
    arrays = examples_of([0]).arrays()
    with pytest.raises(ValueError, match="its example programs"):
        Examples.restore(arrays | {name: damage(arrays[name])})
