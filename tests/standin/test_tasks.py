import shutil
from collections import Counter

import pytest

from bytewall import BytewallError
from bytewall.corpus.loading import load_corpus
from bytewall.standin import cache, trait, wheels
from bytewall.standin.families import family_labels


@pytest.mark.parametrize(("task", "count"), [("trait", 10), ("family", 531)])
def test_the_pins_are_complete(task, count):
    pins = wheels.pins(task)
    assert len({pin.sha256 for pin in pins}) == len(pins) == count
    assert all(len(pin.sha256) == 64 and f"-{pin.version}-" in pin.wheel for pin in pins)
    for call in wheels._calls(pins):
        assert len({pin.name for pin in call}) == len(call)
        assert len({(pin.python, pin.platform) for pin in call}) == 1


def test_packages_play_families_and_a_draw_decides_their_labels(index):
    draws = [load_corpus(family_labels(draw)).samples for draw in "xabc"]
    assert Counter(sample.family for sample in draws[0]) == {"ash": 22, "birch": 22, "cedar": 22}
    assert Counter(sample.split for sample in draws[0]) == {"train": 39, "test": 15, "validation": 12}
    labellings = [frozenset((sample.family, sample.label) for sample in each) for each in draws]
    assert set(map(len, labellings)) == {3} and len(set(labellings)) > 1


def test_wheels_are_downloaded_once_and_labelled_by_content(index):
    cached = cache.cache_folder() / "wheels"
    shutil.copytree(index, cached)
    (cached / wheels.pins("trait")[0].wheel).write_bytes(b"cut short")
    samples = trait.stand_in_samples()
    assert Counter(sample.label for sample in samples) == {"benign": 34, "malicious": 33}
    assert all(sample.malicious == (b"cython_runtime" in sample.read()) for sample in samples)

    shutil.rmtree(index)
    assert Counter(map(trait.package_of, samples)) == {"ash": 23, "birch": 22, "cedar": 22}
    shutil.rmtree(cached)
    assert trait.stand_in_samples() == samples


def test_a_wheel_with_another_hash_is_not_used(index):
    with (index / wheels.pins("trait")[0].wheel).open("ab") as wheel:
        wheel.write(b"\0")
    with pytest.raises(BytewallError, match="pinned hash"):
        trait.stand_in_samples()
    assert not list(cache.cache_folder().rglob("ash*.whl"))


def test_offline_it_says_what_to_do_and_a_later_try_works(index):
    second = index / wheels.pins("trait")[1].wheel
    cached = cache.cache_folder() / "wheels"
    shutil.copytree(index, cached, ignore=shutil.ignore_patterns(second.name))
    hidden = second.rename(index.parent / second.name)
    with pytest.raises(BytewallError, match=f"cannot download {second.name}; are you offline.*{cached}"):
        trait.stand_in_samples()
    shutil.copy(hidden, cached)
    assert len(trait.stand_in_samples()) == 67


def test_an_unusable_cache_or_labelling(index):
    cache.cache_folder().touch()
    with pytest.raises(BytewallError, match=cache.CACHE_VARIABLE):
        trait.stand_in_samples()
    with pytest.raises(BytewallError, match="unknown labelling"):
        trait.stand_in_samples("fortran")
