import sys

import numpy as np
import pytest
import torch
from scipy import sparse

import bytewall
from bytewall.errors import BytewallError
from bytewall.labels.flipping.models import choose_models
from bytewall.labels.flipping.networks import ImageClassifier
from tests.labels.families import blobs

ONE_FIT = {"rates": [0], "seeds": 1, "workers": 1, "device": "cpu"}


def test_the_seven_tabular_models_take_a_sparse_matrix():
    table, labels = blobs([60, 60])
    fits = bytewall.flip(sparse.coo_array(table), labels=labels, **ONE_FIT).fits
    assert {fit.model for fit in fits} == {"svm", "rf", "gnb", "gbm", "lightgbm", "xgboost", "mlp"}
    assert min(fit.accuracy for fit in fits) > 0.9


@pytest.mark.parametrize(
    ("wanted", "message"),
    [
        (["svn"], "no model is called"),
        ([], "one or more"),
        (["rf", "rf"], "different"),
        ([3], "neither"),
        ("cnn", "images"),
    ],
)
def test_bad_choices_of_models(wanted, message):
    with pytest.raises(BytewallError, match=message):
        choose_models(wanted, have_files=False)


def test_all_means_the_papers_ten():
    assert len(choose_models("all", have_files=True)) == 10


def test_a_missing_extra_is_named(family_folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "timm", None)
    with pytest.raises(BytewallError, match="`vision` extra"):
        bytewall.flip(family_folder, models=["rf", "mobilenet"], **ONE_FIT)


def test_missing_weights_are_named(family_folder, monkeypatch):
    def offline(*arguments, **options):
        raise OSError("offline")

    monkeypatch.setattr(pytest.importorskip("timm"), "create_model", offline)
    with pytest.raises(BytewallError, match=r"densenet121\.ra_in1k"):
        bytewall.flip(family_folder, models="densenet", **ONE_FIT)


def test_image_models_learn_the_labels_that_they_are_given(tmp_path, monkeypatch):
    timm = pytest.importorskip("timm")
    create, asked = timm.create_model, []

    def without_download(name, pretrained, **options):
        asked.append((name, pretrained))
        network = create(name, **options).train()
        with torch.no_grad():  # random weights give no signal until batch normalisation has seen some input
            for _ in range(25):
                network(torch.randn(2, 1, 32, 32))
        return network

    monkeypatch.setattr(timm, "create_model", without_download)
    for family, words in {"a": ["add", "mov"], "b": ["xor", "mov", "sub", "sub"]}.items():
        (tmp_path / family).mkdir()
        for number in range(10):
            (tmp_path / family / f"{number}.txt").write_text("\n".join(words * (900 + number)))
    settings = ONE_FIT | {"rates": [0, 1], "min_family_size": 5, "epochs": 20}
    result = bytewall.flip(tmp_path, models=["cnn", "mobilenet", "densenet"], **settings)
    assert [curve.accuracy.mean for curve in result.curves] == [[1, 0]] * 3
    assert asked == [("mobilenetv2_100.ra_in1k", True), ("densenet121.ra_in1k", True)]


def test_fine_tuning_trains_a_copy_of_the_backbone():
    backbone = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(4096, 4, bias=False))
    backbone.num_features = 4
    torch.nn.init.zeros_(backbone[1].weight)  # frozen, it tells the head nothing
    labels, rows = np.arange(20) % 2, np.arange(20)
    images = np.broadcast_to(labels[:, None, None], (20, 64, 64))
    state = torch.random.get_rng_state()
    for fine_tune, accuracy in [(True, 1), (False, 0.5)]:
        classifier = ImageClassifier.prepare(images, rows, backbone, fine_tune, "cpu")
        assert np.mean(classifier.fit_and_predict(rows, labels, rows, 0, 10).labels == labels) == accuracy
    assert torch.equal(state, torch.random.get_rng_state())
