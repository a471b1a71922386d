"""Without a GPU, the nearest check: no tensor on the path that a GPU runs is made on the default device."""

import pytest
import torch

import bytewall
from bytewall.corpus.loading import load_corpus
from bytewall.corpus.splits import split
from bytewall.evaluation.evaluate import evaluate_samples
from bytewall.networks.devices import choose_device
from bytewall.networks.engine import kernels
from bytewall.networks.training.settings import NetworkSettings
from bytewall.training.train import new_detector, train_on_splits
from tests.imitations import write_corpus


@pytest.mark.parametrize(
    ("arch", "attacks"), [("malconv", "all"), ("avastnet", "kreuk,pool-aware,disp,ipr"), ("certified", "all")]
)
def test_every_tensor_follows_the_model(tmp_path, arch, attacks):
    splits, detector = (
        split(load_corpus(write_corpus(tmp_path, per_class=10)).samples, 0),
        new_detector(arch, 0, "cpu"),
    )
    with kernels.portable(), torch.device("meta"):
        train_on_splits(detector, splits, NetworkSettings(method="greedyblock", epochs=1, input_dropout=0.1))
        detector.threshold = -1e3
        result = evaluate_samples(detector, splits.test, attacks=attacks, budgets=[0.05], iterations=2)
    assert result.worst_case_robustness.count == 2


def test_a_device_that_is_not_there_is_named(tmp_path):
    with pytest.raises(bytewall.BytewallError, match="cuda:99"):
        bytewall.train(tmp_path, device="cuda:99")


def test_a_gpu_computes_in_full_precision_whatever_the_environment_says(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    torch.backends.cuda.matmul.allow_tf32 = True  # as TORCH_ALLOW_TF32_CUBLAS_OVERRIDE=1 leaves it
    choose_device("cuda")
    assert not (torch.backends.cuda.matmul.allow_tf32 or torch.backends.cudnn.allow_tf32)
