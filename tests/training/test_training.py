import os
import signal
import socket
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score
from torch import nn

import bytewall
from bytewall.corpus.loading import load_corpus
from bytewall.corpus.splits import split
from bytewall.detectors.calibration import calibrate
from bytewall.detectors.rates import auc
from bytewall.errors import BytewallError
from bytewall.networks.engine import kernels
from bytewall.networks.training import loop
from bytewall.networks.training.settings import METHODS, NetworkSettings
from bytewall.training.train import new_detector, train_on_splits
from tests.imitations import write_corpus

OPTIONS = {"arch": "malconv", "method": "greedyblock", "epochs": 3, "input_dropout": 0.1, "device": "cpu"}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_corpus(tmp_path_factory.mktemp("corpus"), per_class=25)


def weights(model):
    return torch.cat(
        [weight.detach().flatten() for weight in bytewall.load(model, device="cpu").scorer.parameters()]
    )


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("arch", ["malconv", "avastnet", "certified"])
def test_every_method_learns_on_every_architecture(data, tmp_path, arch, method):
    epochs = 16 if arch == "avastnet" else 4  # its random shifts make it learn later
    result = bytewall.train(data, tmp_path / "model", arch=arch, method=method, epochs=epochs)
    assert result.tpr == 1
    assert result.history[-1].loss < result.history[0].loss or result.history[-1].loss < 0.05
    assert result.train_bytes == epochs * 32 * 4096
    assert [path.name for path in tmp_path.iterdir()] == ["model"]
    evaluation = bytewall.evaluate(tmp_path / "model", data, iterations=1, targets=2)
    assert (evaluation.tpr, evaluation.fpr, evaluation.left_out_as_seen) == (result.tpr, result.fpr, 40)


@pytest.mark.parametrize("arch", ["malconv", "certified"])
def test_torch_alone_trains_alike(data, arch):
    compiled = bytewall.train(data, arch=arch, method="plain", epochs=2, device="cpu")
    with kernels.portable():
        portable = bytewall.train(data, arch=arch, method="plain", epochs=2, device="cpu")
    assert portable.history[-1].loss == pytest.approx(compiled.history[-1].loss, rel=0.02, abs=1e-4)


KILLED_RUN = """
import os, signal, sys, bytewall
from bytewall.networks.training import checkpoints, loop
checkpoints.SAVE_SECONDS = 0
step = loop.Trainer._step
def mortal(self, examples):
    if self.progress.step == int(sys.argv[3]):
        os.kill(os.getpid(), signal.SIGKILL)
    return step(self, examples)
loop.Trainer._step = mortal
bytewall.train(sys.argv[1], sys.argv[2], **{options})
"""


def run_script(tmp_path, launcher, data, out, kill_at=-1, **options):
    script = tmp_path / "run.py"
    script.write_text(KILLED_RUN.format(options=OPTIONS | options))
    command = [sys.executable, *launcher, script, data, out, str(kill_at)]
    environment = os.environ | {
        "OMP_NUM_THREADS": str(torch.get_num_threads()),
        "GLOO_SOCKET_IFNAME": socket.if_nameindex()[0][1],
    }
    return subprocess.run(command, env=environment, capture_output=True, timeout=300)


def test_a_killed_run_resumes_to_the_same_weights(data, tmp_path):
    assert run_script(tmp_path, [], data, tmp_path / "resumed", kill_at=6).returncode == -signal.SIGKILL
    assert not (tmp_path / "resumed").exists()
    with pytest.raises(BytewallError, match="other data or settings"):
        bytewall.train(data, tmp_path / "resumed", **OPTIONS, budget=0.01)
    stored_seconds = bytewall.load(tmp_path / "resumed.checkpoint").training["checkpoint"]["seconds"]
    resumed, unbroken = (bytewall.train(data, tmp_path / name, **OPTIONS) for name in ("resumed", "unbroken"))
    assert resumed.train_seconds > stored_seconds
    assert torch.equal(weights(resumed.model), weights(unbroken.model))
    assert resumed.history == unbroken.history


def test_two_processes_match_one_and_resume(data, tmp_path):
    def torchrun():
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        return [
            "-m",
            "torch.distributed.run",
            "--nproc-per-node=2",
            "--master-addr=127.0.0.1",
            f"--master-port={port}",
        ]

    assert run_script(tmp_path, torchrun(), data, tmp_path / "team", kill_at=6).returncode
    finished = run_script(
        tmp_path, torchrun(), data, tmp_path / "team", kill_at=2
    )  # it must start past step 2
    assert finished.returncode == 0, finished.stderr.decode()
    alone = bytewall.train(data, tmp_path / "alone", **OPTIONS)
    travelled = weights(alone.model) - weights(new_detector("malconv", 0, "cpu"))
    assert (weights(tmp_path / "team") - weights(alone.model)).norm() < 0.01 * travelled.norm()
    assert bytewall.load(tmp_path / "team").training["train_bytes"] == alone.train_bytes


def test_fine_tuning_starts_from_the_model_and_remembers_its_files(data, tmp_path):
    first = bytewall.train(data, tmp_path / "first", arch="malconv", method="plain", epochs=2)
    second = bytewall.train(
        data, tmp_path / "second", start_from=first.model, epochs=1, seed=1, learning_rate=1e-7
    )
    assert 0 < (weights(second.model) - weights(first.model)).abs().max() < 1e-5
    assert set(first.detector.seen) < set(second.detector.seen)
    assert second.files["test"] == 50 - len(second.detector.seen)


class Own(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.grams = nn.Embedding(257, 4), nn.Conv1d(4, 16, 8, 4)
        self.head = nn.Sequential(nn.Dropout(0.1), nn.Linear(16, 1))

    def classify(self, embedded):
        return self.head(self.grams(embedded.transpose(1, 2)).relu().mean(2))


def test_a_users_module_trains_saves_and_evaluates(data, tmp_path):
    torch.manual_seed(0)
    result = bytewall.train(data, tmp_path / "own", arch=Own(), epochs=4, learning_rate=0.02)
    with pytest.raises(BytewallError, match="module="):
        bytewall.load(tmp_path / "own")
    evaluation = bytewall.evaluate(
        bytewall.load(tmp_path / "own", module=Own()), data, iterations=2, targets=2
    )
    assert evaluation.tpr == result.tpr == 1
    assert evaluation.attacks["ipr"].success_rate.total == 2


def test_a_file_that_vanishes_does_not_end_the_run(tmp_path, caplog):
    splits = split(load_corpus(write_corpus(tmp_path, per_class=15)).samples, 0)
    for part in (splits.train, splits.validation):
        os.remove(part[0].path)
    result = train_on_splits(
        new_detector("malconv", 0), splits, NetworkSettings(method="greedyblock", epochs=4)
    )
    assert result.tpr == 1
    assert splits.train[0].path in caplog.text


def test_defaults_scale_with_the_corpus():
    small, large = (NetworkSettings(arch="malconv").completed(files, 1e-3, 0) for files in (300, 200_000))
    assert small.epochs * small.epoch_steps(300) >= 1000
    assert (large.epochs, large.batch_size) == (3, 32)


@pytest.mark.parametrize(("benign", "fpr"), [(9, None), (99, None), (2999, None), (99, 0.05)])
def test_the_threshold_gives_the_rate_that_it_claims_on_new_files(benign, fpr):
    rng = np.random.default_rng(0)
    found = [calibrate(1000 * rng.random(benign), [""] * benign, fpr) for _ in range(2000)]
    assert np.mean([1 - each.threshold / 1000 for each in found]) == pytest.approx(found[0].fpr, rel=0.1)
    assert found[0].fpr == pytest.approx(max(fpr or 0.001, 1 / (benign + 1)))


def test_a_handful_of_files_does_not_lift_the_natural_threshold():
    paths = list(map(str, range(1000)))

    def found(highest, fpr=None):
        result = calibrate(np.array(highest + [0.5] * (1000 - len(highest))), paths, fpr, natural=(1, 1.5))
        assert result.set_by == paths[: round(result.fpr * 1001)]
        return round(result.threshold, 3), round(result.fpr * 1001)

    assert found([]) == (1, 1)
    assert found([9, 8, 7, 6, 1.2]) == (1.201, 5)
    assert found([9, 8, 7, 6, 1.2], fpr=0.001) == (9.001, 1)
    assert found([3] * 20) == (1.5, 21)
    assert found([3] * 21) == (1.5, 22)  # however many match whole rules, they cost no other rule


@given(st.lists(st.tuples(st.integers(0, 5), st.booleans())))
def test_auc_is_scikit_learns(pairs):
    scores, malicious = np.array([*pairs, (1, 0), (2, 1)]).T
    assert auc(scores, malicious == 1) == pytest.approx(roc_auc_score(malicious, scores))


@pytest.mark.parametrize("wrong", [1, 2])
def test_malicious_files_labelled_benign_do_not_set_a_networks_threshold(tmp_path, wrong):
    splits = split(load_corpus(write_corpus(tmp_path, per_class=110, size=1024)).samples, 0)
    flipped = [each for each in splits.validation if each.malicious][:wrong]
    rest = [each for each in splits.validation if each not in flipped]
    clean, noisy = (
        train_on_splits(
            new_detector("certified", 0),
            replace(splits, validation=rest + more),
            NetworkSettings(method="plain", epochs=3),
        )
        for more in ([], [replace(each, label="benign") for each in flipped])
    )
    assert (noisy.threshold, noisy.tpr) == (pytest.approx(clean.threshold, abs=1e-4), 1)
    assert (clean.set_aside, noisy.set_aside) == ([], [each.path for each in flipped])


def test_a_network_keeps_its_best_epoch_also_when_resumed(data, tmp_path, monkeypatch):
    second = bytewall.train(data, **OPTIONS | {"epochs": 2})
    epoch = loop.Trainer._train_epoch

    def spoilt(self, number):
        if number == 2:
            self.net.output.weight.data *= -1
        epoch(self, number)
        if number == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(loop.Trainer, "_train_epoch", spoilt)
    with pytest.raises(KeyboardInterrupt):
        bytewall.train(data, tmp_path / "model", **OPTIONS)
    # The checkpoint names the architecture.
    result = bytewall.train(data, tmp_path / "model", **OPTIONS | {"arch": None})
    assert (result.epoch_kept, result.history[2].auc < result.history[1].auc) == (2, True)
    assert torch.equal(weights(result.model), weights(second.detector))
    assert result.threshold == second.threshold


def test_fine_tuning_keeps_the_parents_settings(data):
    first = bytewall.train(data, arch="malconv", method="greedy", budget=0.01, learning_rate=0.002, epochs=1)
    second = bytewall.train(data, start_from=first.detector, epochs=2, budget=0.02)
    assert second.settings == replace(first.settings, epochs=2, budget=0.02)
