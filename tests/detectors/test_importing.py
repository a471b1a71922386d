import os
import zipfile

import numpy as np
import pytest
import safetensors.torch
import torch

from bytewall import BytewallError, Detector, evaluate, import_checkpoint, load, scan, train
from bytewall.networks import foreign
from bytewall.networks.engine.editing import OpenFiles
from tests.foreign_models import MalConv2, RsDel, Secml, random_foreign
from tests.imitations import make_pe, write_corpus


def saved(checkpoint, folder, **options):
    torch.save(checkpoint, folder / "foreign.pt", **options)
    return folder / "foreign.pt"


def random_contents(lengths):
    rng = np.random.default_rng(0)
    return [rng.bytes(length) for length in lengths]


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize(("kind", "width"), [(Secml, 500), (Secml, 512), (MalConv2, 512), (RsDel, 500)])
def test_an_imported_model_gives_its_projects_logits(tmp_path, kind, width, zipped):
    plain = random_foreign(kind, 8, width)
    path = saved(plain.checkpoint(), tmp_path, _use_new_zipfile_serialization=zipped)
    import_checkpoint(path, tmp_path / "model")
    contents = [*random_contents([1, width - 1, width, width + 1]), b"\xff" * 900, b"\0" * 900, make_pe(0)]
    expected = [plain.logit(content) for content in contents]
    assert np.ptp(expected) > 0.1
    np.testing.assert_allclose(load(tmp_path / "model").score(contents), expected, atol=1e-4)


@pytest.mark.parametrize("width", [500, 512])
def test_lengths_around_the_cut_off(tmp_path, width):
    plain = random_foreign(Secml, 8, width)
    detector = import_checkpoint(saved(plain.checkpoint(), tmp_path)).detector
    # Only the end varies, so that the last windows decide the score.
    (end,) = random_contents([3000])
    whole = bytes(2**20 - 1500) + end
    contents = [whole[: 2**20 + change] for change in (-600, -576, -513, -512, -77, -76, -1, 0, 1, 1500)]
    np.testing.assert_allclose(detector.score(contents), [plain.logit(each) for each in contents], atol=1e-4)


def test_data_parallel_names_half_precision_and_safetensors(tmp_path):
    plain = random_foreign(RsDel)
    weights = {f"module.{name}": tensor.half() for name, tensor in plain.state_dict().items()}
    safetensors.torch.save_file(weights, tmp_path / "foreign.safetensors")
    (score,) = import_checkpoint(tmp_path / "foreign.safetensors").detector.score([make_pe(0)])
    assert score == pytest.approx(plain.half().float().logit(make_pe(0)), abs=1e-4)


def test_rs_del_pads_the_window_that_its_cut_off_divides(tmp_path):
    plain = random_foreign(RsDel)
    import_checkpoint(saved(plain.checkpoint() | {"conf": {"data_size": 800}}, tmp_path), tmp_path / "model")
    detector, contents = load(tmp_path / "model"), random_contents([499, 799, 800, 801, 1000, 3000])
    expected = [plain.logit(content[:800]) for content in contents]
    np.testing.assert_allclose(detector.score(contents), expected, atol=1e-4)

    # Attacks and training hold whole files, and must see no more of them.
    net = detector.scorer
    np.testing.assert_allclose(net.head(net.pool(net.pack(contents))).detach(), expected, atol=1e-4)
    files = OpenFiles.open(net, contents[-2:])
    np.testing.assert_allclose(files.scores, expected[-2:], atol=1e-4)
    assert all(each[500:800].any() and not each[800:].any() for each in files.integrated_gradients())
    patch = files.patch(files.positions([np.arange(700, 900)] * 2))
    edited = [plain.logit(content[:700] + bytes(100)) for content in contents[-2:]]
    np.testing.assert_allclose(patch.write(np.zeros(400)), edited, atol=1e-4)
    assert patch.gradient().view(4, -1).any(1).tolist() == [True, False, True, False]

    # A model that was stored without the setting leaves that window out, as it did.
    settings = {name: value for name, value in net.settings().items() if name != "pads_cut_tile"}
    stored = Detector(type(net).restore(settings, net.arrays(), None))
    assert stored.scorer.settings() == settings
    assert stored.score(contents[-1:])[0] == pytest.approx(plain.logit(contents[-1][:500]), abs=1e-4)


def test_rs_dels_own_cut_off_is_kept_and_its_smoothing_is_named(tmp_path, caplog):
    plain = random_foreign(RsDel)
    path = saved(plain.checkpoint() | {"conf": {"data_size": 2000, "perturbation": "DeletionMech"}}, tmp_path)
    (score,) = import_checkpoint(path).detector.score([make_pe(0)])
    assert score == pytest.approx(plain.logit(make_pe(0)[:2000]), abs=1e-4)
    assert "without its smoothing by DeletionMech" in caplog.text
    assert import_checkpoint(path, max_bytes=3000).cut_off == 3000


@pytest.mark.parametrize(
    ("kind", "width", "beside", "message"),
    [
        (MalConv2, 256, {"log_stride": 6}, "another stride, 64"),
        (MalConv2, 256, {"log_stride": 6, "stride": 256}, "another stride, 64"),
        (MalConv2, 512, {"stride": 64}, "another stride, 64"),
        (MalConv2, 256, {}, "does not say its stride"),
        (MalConv2, 500, {"stride": 500}, "afresh every 65,536 bytes"),
        (RsDel, 500, {"conf": {"header": "remove"}}, "header=remove"),
        (RsDel, 500, {"conf": {"non_instruction_mask": 0}}, "non_instruction_mask=0"),
    ],
)
def test_a_checkpoint_that_would_become_another_model_is_refused(tmp_path, kind, width, beside, message):
    path = saved({"model_state_dict": random_foreign(kind, 4, width).state_dict()} | beside, tmp_path)
    with pytest.raises(BytewallError, match=message):
        import_checkpoint(path)


def test_malconv2s_log_stride_and_cut_off(tmp_path):
    plain = random_foreign(MalConv2, 8, 256)
    imported = import_checkpoint(saved({"model_state_dict": plain.state_dict(), "log_stride": 8}, tmp_path))
    (noise,) = random_contents([50_000])
    scores = imported.detector.score([noise, bytes(16_000_000) + noise, bytes(16_000_000)])
    assert imported.cut_off == 16_000_000
    assert scores[0] == pytest.approx(plain.logit(noise), abs=1e-4)
    assert scores[0] != scores[1] == scores[2]


def test_the_threshold_is_zero_given_or_calibrated(tmp_path):
    path = saved(random_foreign(MalConv2).checkpoint(), tmp_path)
    samples = write_corpus(tmp_path / "samples", 6)
    assert import_checkpoint(path).threshold == 0
    assert import_checkpoint(path, threshold=-2.5).detector.threshold == -2.5

    result = import_checkpoint(path, tmp_path / "model", calibrate_on=samples)
    highest = max(verdict.score for verdict in scan(tmp_path / "model", samples / "benign"))
    assert highest < result.threshold < highest + 0.01
    assert (result.calibration_files, result.calibrated_fpr) == (6, 1 / 7)
    measured = evaluate(tmp_path / "model", samples, attacks=[])
    assert (measured.left_out_as_seen, measured.fpr.total, measured.tpr.total) == (6, 0, 6)

    with pytest.raises(BytewallError, match="no benign file"):
        import_checkpoint(path, calibrate_on=samples / "malicious")
    with pytest.raises(BytewallError, match="not both"):
        import_checkpoint(path, threshold=1, calibrate_on=samples)
    with pytest.raises(BytewallError, match="finite"):
        import_checkpoint(path, threshold=float("nan"))


def test_an_imported_model_can_be_hardened(tmp_path):
    before = import_checkpoint(saved(random_foreign(Secml).checkpoint(), tmp_path)).detector
    after = train(write_corpus(tmp_path / "samples", 10), start_from=before, epochs=1).detector
    assert after.scorer.settings() == before.scorer.settings()
    assert not torch.equal(after.scorer.filters, before.scorer.filters)


class MakesAFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize("zipped", [True, False])
def test_a_checkpoint_that_would_run_code_is_refused(tmp_path, monkeypatch, zipped):
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")
    checkpoint = random_foreign(MalConv2).checkpoint() | {"extra": MakesAFolder(tmp_path / "ran")}
    path = saved(checkpoint, tmp_path, _use_new_zipfile_serialization=zipped)
    with pytest.raises(BytewallError, match="could run code"):
        import_checkpoint(path, tmp_path / "model")
    with pytest.raises(BytewallError, match="not a Bytewall model"):
        load(path)
    assert os.listdir(tmp_path) == ["foreign.pt"]
    torch.load(path, weights_only=False)
    assert (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"context_net.convs.0.weight": torch.zeros(2)}, "not a MalConv of.*context_net"),
        ({"embd.weight": torch.zeros(258, 8)}, "only 257 tokens"),
        ({"fc_2.weight": torch.zeros(9, 16)}, "9 outputs"),
        ({"fc_1.bias": torch.full((16,), torch.nan)}, "not finite"),
        ({"conv_2.weight": torch.zeros(16, 8, 511)}, "damaged"),
        ({"conv_1.weight": torch.zeros(1).expand(4096, 8, 4096)}, "larger than its data"),
    ],
)
def test_weights_that_cannot_be_matched_are_refused(tmp_path, change, message):
    path = saved(random_foreign(MalConv2).state_dict() | change, tmp_path)
    with pytest.raises(BytewallError, match=f"foreign.pt: .*{message}"):
        import_checkpoint(path)


def test_other_refusals(tmp_path, monkeypatch):
    checkpoint = random_foreign(MalConv2).checkpoint()
    with pytest.raises(BytewallError, match="cut-off is out of range"):
        import_checkpoint(saved(checkpoint, tmp_path), max_bytes=499)
    with pytest.raises(BytewallError, match="holds a Tensor"):
        import_checkpoint(saved(torch.zeros(3), tmp_path))
    with pytest.raises(BytewallError, match="no such checkpoint"):
        import_checkpoint(tmp_path)

    monkeypatch.setattr(foreign, "LARGEST_CHECKPOINT", 1 << 20)
    with zipfile.ZipFile(tmp_path / "small.pt", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("archive/data/0", bytes(2 << 20))
    with pytest.raises(BytewallError, match="over 1 MB"):
        import_checkpoint(tmp_path / "small.pt")
