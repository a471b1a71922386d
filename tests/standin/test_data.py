import shutil
from collections import Counter

import pytest

from bytewall import BytewallError
from bytewall.standin import data, wheels


def test_the_pins_are_complete():
    pins = wheels.pins()
    assert len({pin.sha256 for pin in pins}) == len(pins) == 10
    assert all(len(pin.sha256) == 64 and f"-{pin.version}-" in pin.wheel for pin in pins)


def test_wheels_are_downloaded_once_and_labelled_by_content_or_package(index):
    cached = data.cache_folder() / "wheels"
    shutil.copytree(index, cached)
    (cached / wheels.pins()[0].wheel).write_bytes(b"cut short")
    samples = data.stand_in_samples()
    assert Counter(sample.label for sample in samples) == {"benign": 34, "malicious": 33}
    assert all(sample.malicious == (b"cython_runtime" in sample.read()) for sample in samples)

    shutil.rmtree(index)
    families = data.stand_in_samples(data.PACKAGES)
    assert Counter(sample.label for sample in families) == {"ash": 23, "birch": 22, "cedar": 22}
    assert [data.package_of(sample) for sample in samples] == [sample.label for sample in families]
    shutil.rmtree(cached)
    assert data.stand_in_samples() == samples


def test_a_wheel_with_another_hash_is_not_used(index):
    with (index / wheels.pins()[0].wheel).open("ab") as wheel:
        wheel.write(b"\0")
    with pytest.raises(BytewallError, match="pinned hash"):
        data.stand_in_samples()
    assert not list(data.cache_folder().rglob("*.whl"))


def test_offline_it_says_what_to_do_and_a_later_try_works(index):
    second = index / wheels.pins()[1].wheel
    cached = data.cache_folder() / "wheels"
    shutil.copytree(index, cached, ignore=shutil.ignore_patterns(second.name))
    hidden = second.rename(index.parent / second.name)
    with pytest.raises(BytewallError, match=f"cannot download {second.name}; are you offline.*{cached}"):
        data.stand_in_samples()
    shutil.copy(hidden, cached)
    assert len(data.stand_in_samples()) == 67


def test_an_unusable_cache_or_labelling(index):
    data.cache_folder().touch()
    with pytest.raises(BytewallError, match=data.CACHE_VARIABLE):
        data.stand_in_samples()
    with pytest.raises(BytewallError, match="unknown labelling"):
        data.stand_in_samples("fortran")
