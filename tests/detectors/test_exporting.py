import numpy as np
import onnxruntime
import pytest
import torch

from bytewall import BytewallError, Detector, export, import_checkpoint, scan, train
from bytewall.corpus.files.pe import HEADER_LIMIT
from bytewall.networks.custom import CustomNet
from tests.corpus.packing import write
from tests.foreign_models import MalConv2, RsDel, Secml, random_foreign
from tests.imitations import HEADER_START, make_pe, write_corpus
from tests.plain_models import NETS, plain_twin, random_net
from tests.rules.families import detector_of
from tests.scanning.programs import BROKEN, WITHOUT_PADDING, patched, with_header_at

PIECE = 1 << 18
FOREIGN = {"secml": Secml, "malconv2": MalConv2, "rs-del": RsDel, "rs-del-cut": RsDel}


def runner(detector, folder):
    export(detector, folder / "model.onnx")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(folder / "model.onnx", options, ["CPUExecutionProvider"])
    return lambda content: session.run(None, {"content": np.frombuffer(content, np.uint8)})


def detector_named(name, folder):
    if name in NETS:
        return Detector(random_net(name))
    torch.save(random_foreign(FOREIGN[name]).checkpoint(), folder / "foreign.pt")
    return import_checkpoint(folder / "foreign.pt", max_bytes=1300 if name == "rs-del-cut" else None).detector


@pytest.mark.parametrize("name", [*NETS, *FOREIGN])
def test_onnxruntime_gives_scans_scores_and_verdicts(tmp_path, name):
    detector = detector_named(name, tmp_path)
    short = [make_pe(size, size=size) for size in (1024, 1499, 1500, 1501, 8844, 8845, 12940, 12941)]
    # After a plain stretch, the bytes at the edge of a piece or of the cut-off decide the score.
    edges = [(PIECE - 150, 0), (PIECE, 3), (PIECE, 5000), (2**20, -76), (2**20, 9)]
    noise = np.random.default_rng(0).bytes(6000)
    long = [(make_pe(0).ljust(edge - 700, b"\0") + noise)[: edge + past] for edge, past in edges]
    (tmp_path / "files").mkdir()
    for number, content in enumerate([*short, *long]):
        (tmp_path / "files" / f"{number:02}").write_bytes(content)
    scores = np.sort(detector.score(short))
    detector.threshold = float(scores[np.diff(scores).argmax() :][:2].mean())

    run, verdicts = runner(detector, tmp_path), list(scan(detector, tmp_path / "files"))
    assert {verdict.verdict for verdict in verdicts} == {"benign", "malicious"}
    for content, verdict in zip([*short, *long], verdicts, strict=True):
        score, malicious, is_pe = run(content)
        assert score == pytest.approx(verdict.score, abs=1e-4), len(content)
        assert (malicious, is_pe) == (verdict.verdict == "malicious", True)


@pytest.mark.parametrize("masks", [True, False])
def test_headers_are_recognised_and_masked_as_the_engine_does(tmp_path, masks):
    net = random_net("malconv-unrectified")
    net.masks_header = masks
    net.output.weight.data *= 100
    run, whole = runner(Detector(net), tmp_path), make_pe(0, size=1024)
    contents = [whole[: HEADER_START + length] for length in (-70, -64, 3, 4, 5, 6, 23, 24, 92, 93, 94, 400)]
    contents += [b"M", b"ZM" + whole[2:300], whole[:60] + b"\xff" * 4 + whole[64:300]]
    contents += [with_header_at(start)[: start + 100] for start in (HEADER_LIMIT - 1, HEADER_LIMIT)]
    for content, expected in zip(contents, Detector(net).score(contents), strict=True):
        score, _, is_pe = run(content)
        assert score == pytest.approx(expected, abs=1e-4), len(content)
        (verdict,) = scan(Detector(net), write(tmp_path / "file", content))
        assert is_pe == (verdict.verdict != "error")
    disarmed = make_pe(0, size=1024, disarmed=True)
    assert (abs(run(whole[:300])[0] - run(disarmed[:300])[0]) < 1e-6) == masks
    assert not run(b"")[2]


@pytest.mark.parametrize("threshold", [-1e6, 1e6])
def test_is_pe_is_false_exactly_where_scan_gives_an_error(tmp_path, threshold):
    detector = Detector(random_net("malconv-unrectified"), threshold)
    run, sectionless = runner(detector, tmp_path), patched(make_pe(0), HEADER_START + 6, "<H", 0)
    whole = [WITHOUT_PADDING, sectionless, with_header_at(65_536), with_header_at(5_000_000)]
    broken = [content for content, _ in BROKEN.values()] + [patched(make_pe(0), HEADER_START + 6, "<H", 9999)]
    for content in whole + broken:
        (verdict,) = scan(detector, write(tmp_path / "file", content))
        score, _, is_pe = run(content)
        assert is_pe == (verdict.verdict != "error") == (content in whole or threshold < 0)
        assert not is_pe or score == pytest.approx(verdict.score, abs=1e-4)


def test_a_users_own_module_is_refused(tmp_path):
    with pytest.raises(BytewallError, match="own architectures"):
        export(Detector(CustomNet(plain_twin(random_net("certified")))), tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("arch", "name"), [("rules", "x.yar"), ("rules", "x.onnx"), ("malconv", "x.onnx")])
def test_an_export_says_nothing_of_the_training_files(tmp_path, arch, name):
    data = write_corpus(tmp_path / "secret", 15)
    detector = train(data, arch=arch, epochs=None if arch == "rules" else 1).detector
    exported = export(detector, tmp_path / name).path.read_bytes()
    assert len(detector.seen) and b"secret" not in exported and b".exe" not in exported
    forgetful = Detector(detector.scorer, detector.threshold)
    assert export(forgetful, tmp_path / name, overwrite=True).path.read_bytes() == exported
    if arch == "rules":
        grams = [string for rule in detector.scorer for string in rule.strings]
        malicious = [path.read_bytes() for path in (data / "malicious").iterdir()]
        assert grams and all(any(gram in content for content in malicious) for gram in grams)


@pytest.mark.parametrize("name", ["a.txt", "a", "a.yar.bak"])
def test_an_unknown_suffix_is_refused(tmp_path, name):
    with pytest.raises(BytewallError, match=r"unknown format; end the name in \.yar or"):
        export(detector_of(([b"12345678"], 1)), tmp_path / name)
    assert not any(tmp_path.iterdir())
