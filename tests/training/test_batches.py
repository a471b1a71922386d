"""A batch of many bytes is read and trained on in parts."""

import os
import socket
import subprocess
import sys
import weakref

import pytest
import torch

import bytewall
from bytewall.networks.training import batches
from bytewall.training.train import new_detector
from tests.imitations import MARKERS, make_pe
from tests.training.test_training import weights

PART_BYTES = 9000
OPTIONS = {"epochs": 1, "input_dropout": 0.1, "device": "cpu"}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Of unlike sizes, so that two processes cut their shares into different numbers of parts."""
    folder = tmp_path_factory.mktemp("corpus")
    for side, (label, marker) in enumerate(MARKERS.items()):
        (folder / label).mkdir()
        for number in range(25):
            content = make_pe(2 * number + side, size=(2048, 3000, 8000)[number % 3], marker=marker)
            (folder / label / str(number)).write_bytes(content)
    return folder


def assert_trained_alike(model, whole, arch):
    travelled = weights(whole.model) - weights(new_detector(arch, 0, "cpu"))
    assert (weights(model) - weights(whole.model)).norm() < 0.01 * travelled.norm()
    assert bytewall.load(model).training["train_bytes"] == whole.train_bytes


@pytest.mark.parametrize("arch", ["malconv", "certified"])
def test_parts_bound_the_bytes_in_memory_and_train_as_the_whole_does(data, tmp_path, monkeypatch, arch):
    whole = bytewall.train(data, tmp_path / "whole", arch=arch, **OPTIONS)
    read, alive, held = batches.Batches._read, [], []

    def watched(*arguments):
        *_, raw = result = read(*arguments)
        alive.append((weakref.ref(raw.data), raw.lengths))
        held.append(sum(lengths.sum() for each, lengths in alive if each() is not None))
        return result

    monkeypatch.setattr(batches.Batches, "_read", watched)
    monkeypatch.setattr(batches, "PART_BYTES", PART_BYTES)
    monkeypatch.setattr(batches, "room_on", lambda device: 0)
    parted = bytewall.train(data, tmp_path / "parted", arch=arch, **OPTIONS)
    assert sum(len(lengths) for _, lengths in alive) == 32 and max(held) <= 2 * PART_BYTES
    assert parted.history[0].loss == pytest.approx(whole.history[0].loss, rel=1e-3)
    assert_trained_alike(parted.model, whole, arch)


def test_a_corpus_that_fits_the_device_is_read_once_and_trains_the_same(data, monkeypatch):
    options = OPTIONS | {"arch": "malconv", "epochs": 3, "batch_size": 7}
    content, reads = batches.Batches._content, []

    def watched(self, sample):
        reads.append(sample)
        return content(self, sample)

    monkeypatch.setattr(batches.Batches, "_content", watched)
    kept = bytewall.train(data, **options)
    assert len(set(reads)) == len(reads) < 35
    reads.clear()
    monkeypatch.setattr(batches, "room_on", lambda device: 0)
    streamed = bytewall.train(data, **options)
    assert len(reads) == 3 * 35
    assert torch.equal(weights(kept.detector), weights(streamed.detector))


def test_processes_with_different_numbers_of_parts_keep_step(data, tmp_path):
    script = tmp_path / "run.py"
    script.write_text(f"""
import sys, bytewall
from bytewall.networks.training import batches
batches.PART_BYTES = {PART_BYTES}
bytewall.train(sys.argv[1], sys.argv[2], arch="malconv", **{OPTIONS})
""")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = ["--master-addr=127.0.0.1", f"--master-port={probe.getsockname()[1]}"]
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", *address]
    environment = os.environ | {
        "OMP_NUM_THREADS": str(torch.get_num_threads()),
        "GLOO_SOCKET_IFNAME": socket.if_nameindex()[0][1],
    }
    subprocess.run([*launcher, script, data, tmp_path / "team"], env=environment, check=True, timeout=300)
    whole = bytewall.train(data, tmp_path / "whole", arch="malconv", **OPTIONS)
    assert_trained_alike(tmp_path / "team", whole, "malconv")
