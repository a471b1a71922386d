import gzip
import re
import struct
from itertools import pairwise

import numpy as np
import pytest
import torch
from captum.attr import IntegratedGradients

from bytewall import BytewallError, Detector, explain, scan, train
from bytewall.corpus.files.pe import disarmed_offsets
from bytewall.networks.certified import CertifiedNet
from bytewall.networks.engine.max_pool import MaxPoolNet
from bytewall.networks.engine.net import Net
from bytewall.rules.ruleset import RuleSet
from tests.imitations import HEADER_START, MARKERS, make_pe, write_corpus
from tests.plain_models import NETS, plain_twin, random_net
from tests.scanning.programs import BROKEN, WITHOUT_PADDING, with_header_at


def written(folder, content):
    (folder / "sample").write_bytes(content)
    return folder / "sample"


@pytest.mark.parametrize("name", NETS)
def test_sections_and_the_map_agree_with_captum(tmp_path, name):
    net, content = random_net(name), make_pe(0, size=3000) + b"an overlay" * 20
    result = explain(Detector(net), written(tmp_path, content), steps=8)

    plain, masked = plain_twin(net), np.frombuffer(content[: net.max_bytes], np.uint8).copy()
    masked[disarmed_offsets(content)] = 0
    embedded = plain.embed(masked).detach()
    baseline = plain.embedding.weight[256].detach().expand_as(embedded)
    shares = IntegratedGradients(plain.classify).attribute(
        embedded, baseline, n_steps=8, method="riemann_middle"
    )
    shares = shares[0].sum(1).detach().numpy()
    score, start = plain.classify(embedded).item(), plain.classify(baseline).item()

    assert (result.score, result.baseline_score) == pytest.approx((score, start), abs=1e-4)
    assert result.completeness_error == pytest.approx(abs(shares.sum() - score + start), abs=1e-3)
    assert (result.size, result.bytes_read) == (len(content), len(masked))
    for part in *result.sections, *result.blocks:
        assert part.attribution == pytest.approx(shares[part.start : part.stop].sum(), abs=1e-3)
    bins = np.add.reduceat(shares, np.arange(0, len(shares), result.bin_bytes))
    np.testing.assert_allclose(result.map, bins, atol=1e-3)
    names = ["(headers)", ".text", ".data", "(overlay)"]
    assert [part.name for part in result.sections] == names[: 2 if net.max_bytes else 4]


def test_it_finds_the_one_string_that_a_model_looks_for(tmp_path):
    net = CertifiedNet(channels=1)
    with torch.no_grad():
        for weight in net.parameters():
            weight.zero_()
        net.embedding[list(b"NEEDLE!?"), [0, 1, 1, 2, 3, 1, 4, 5]] = 1
        net.filters[0, 0, range(8), [0, 1, 1, 2, 3, 1, 4, 5]] = 1
    content = bytearray(make_pe(0))
    content[3000:3008] = b"NEEDLE!?"
    result = explain(Detector(net), written(tmp_path, gzip.compress(content)))
    (block,) = result.blocks
    assert (result.verdict, block.section) == ("malicious", ".data")
    assert block.start <= 3000 < 3008 <= block.stop and "NEEDLE!?" in block.text
    assert block.attribution == pytest.approx(result.score - result.baseline_score, rel=1e-3)
    assert result.completeness_error < 1e-3 < block.attribution


@pytest.mark.parametrize(("size", "start"), [(100, 600), (100_000, 512), (512, 3000), (512, 100_000)])
def test_odd_section_tables_still_cover_each_byte_once(tmp_path, size, start):
    content = bytearray(make_pe(0))
    struct.pack_into("<II", content, HEADER_START + 24 + 224 + 40 + 16, size, start)
    parts = explain(Detector(random_net("certified"), -1e6), written(tmp_path, content), steps=1).sections
    assert (parts[0].start, parts[-1].stop) == (0, len(content))
    assert all(first.start < first.stop == second.start for first, second in pairwise(parts))


def test_the_size_limit_applies_to_what_the_model_reads(tmp_path, monkeypatch):
    monkeypatch.setattr(MaxPoolNet, "explanation_limit", 2048)
    monkeypatch.setattr(Net, "explanation_limit", 1024)
    path = written(tmp_path, make_pe(0, size=9000))
    with pytest.raises(BytewallError, match="the limit for explanations"):
        explain(Detector(random_net("certified")), path)
    assert explain(Detector(random_net("malconv-cut-off")), path).size == 9000
    path = written(tmp_path, make_pe(0, size=2048))
    assert explain(Detector(random_net("certified")), path).bytes_read == 2048
    with pytest.raises(BytewallError, match="the limit for explanations"):
        explain(Detector(random_net("avastnet")), path)


def test_only_one_pe_file_is_explained(tmp_path):
    detector = Detector(random_net("certified"))
    for content, message in (b"", "empty file"), (b"words", "not a PE file"):
        with pytest.raises(BytewallError, match=f"sample: {message}"):
            explain(detector, written(tmp_path, content))
    with pytest.raises(BytewallError, match="no such file"):
        explain(detector, tmp_path / "absent")
    (tmp_path / "second").write_bytes(make_pe(0))
    with pytest.raises(BytewallError, match="several files"):
        explain(detector, tmp_path)


@pytest.mark.parametrize(("arch", "epochs"), [("malconv", 8), ("certified", 8), ("avastnet", 16)])
def test_a_trained_network_is_explained_against_benign_files(tmp_path, arch, epochs):
    samples = write_corpus(tmp_path / "samples", 25)
    train(samples, tmp_path / "model", arch=arch, method="plain", epochs=epochs)
    benign, flagged = (
        [explain(tmp_path / "model", path) for path in sorted((samples / kind).iterdir())[:10]]
        for kind in MARKERS
    )
    distance = np.mean([each.score for each in flagged]) - np.mean([each.score for each in benign])
    on_benign, on_flagged = (
        np.mean([[part.attribution for part in each.sections] for each in own], 0)
        for own in (benign, flagged)
    )
    assert (benign[0].baseline, flagged[0].verdict) == ("benign files", "malicious")
    assert abs(on_benign.sum()) < 0.3 * distance < on_flagged.sum()
    assert max(each.completeness_error for each in flagged) < 0.1 * distance
    if arch != "avastnet":  # its one window holds the whole of so small a file
        assert flagged[0].sections[on_flagged.argmax()].name == ".data"


@pytest.mark.parametrize("threshold", [-1e6, 1e6])
@pytest.mark.parametrize("name", ["rules", "malconv-unrectified"])
def test_verdicts_and_errors_are_those_of_scan(tmp_path, name, threshold):
    detector = Detector(RuleSet() if name == "rules" else random_net(name), threshold)
    contents = [content for content, _ in BROKEN.values()] + [WITHOUT_PADDING, with_header_at(70_000), b"MZ"]
    errors = 0
    for content in contents:
        (verdict,) = scan(detector, path := written(tmp_path, content))
        if verdict.error:
            errors += 1
            with pytest.raises(BytewallError, match=re.escape(verdict.error)):
                explain(detector, path, steps=1)
        else:
            assert explain(detector, path, steps=1).verdict == verdict.verdict
    assert errors == 1 + len(BROKEN) * (threshold > 0)
