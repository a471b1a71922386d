"""The engine against plain `nn.Conv1d` models, with Numba and with torch alone."""

import numpy as np
import pytest
import torch
from captum.attr import IntegratedGradients
from hypothesis import given, settings
from hypothesis import strategies as st

from bytewall.detectors.detector import Detector
from bytewall.networks import malconv, scoring
from bytewall.networks.custom import CustomNet
from bytewall.networks.engine import kernels
from bytewall.networks.engine.editing import OpenFiles
from bytewall.networks.engine.kernels.cpu import NumbaKernels
from bytewall.networks.engine.packing import DROPPED
from tests.imitations import make_pe
from tests.plain_models import NETS, plain_twin, random_net

EDGES = [1, 7, 127, 128, 129, 499, 500, 501, 999, 1000, 1001, 1024, 1025, 8843, 8844, 8845, 12940, 12941]


@pytest.fixture(params=["compiled", "threaded", "portable"], autouse=True, scope="module")
def path(request):
    threads = torch.get_num_threads()
    torch.set_num_threads(2 if request.param == "threaded" else 1)
    with kernels.portable(request.param == "portable"):
        yield
    torch.set_num_threads(threads)


@pytest.fixture(params=[*NETS, "custom"], scope="module")
def pair(request):
    if request.param == "custom":
        plain = plain_twin(random_net("malconv-unrectified"))
        return CustomNet(plain).eval(), plain
    net = random_net(request.param)
    return net, plain_twin(net)


def noise(lengths, seed=0):
    rng = np.random.default_rng(seed)
    return [rng.bytes(length) for length in lengths]


def plain_scores(plain, contents):
    with torch.no_grad():
        return np.array([plain(content).item() for content in contents])


def test_scores_at_window_edges(pair):
    net, plain = pair
    contents = [*noise(EDGES), bytes(3000), b"\xff" * 2001]
    expected = plain_scores(plain, contents)
    assert np.ptp(expected) > 1e-2
    np.testing.assert_allclose(Detector(net).score(contents), expected, atol=1e-4)
    np.testing.assert_allclose(OpenFiles.open(net, contents).scores, expected, atol=1e-4)


def test_long_files_are_pooled_in_pieces_on_threads(pair, monkeypatch):
    net, plain = pair
    monkeypatch.setattr(scoring, "PIECE_BYTES", 8192)
    monkeypatch.setitem(scoring._BATCH_BYTES, "cpu", 10_000)
    contents = noise([8000, 8001, 8192, 8199, 8200, 12940, 12941, 16384, 40_001])
    np.testing.assert_allclose(Detector(net).score(contents), plain_scores(plain, contents), atol=1e-4)


@pytest.mark.parametrize("name", NETS)
def test_weight_gradients(name):
    net = random_net(name).train()
    plain, contents = plain_twin(net), noise([499, 500, 1001, 13_000, 70_000])
    weights = torch.tensor([1.0, -2.0, 0.5, 1.5, -0.5])
    (net.head(net.pool(net.pack(contents))) @ weights).backward()
    (torch.cat([plain(content) for content in contents]) @ weights).backward()
    for key, expected in plain.weight_gradients().items():
        assert (net.get_parameter(key).grad - expected).norm() < 2e-3 * expected.norm(), key


@pytest.mark.parametrize("name", ["malconv", "malconv-unrectified"])
def test_screening_finds_the_exact_winners(name, monkeypatch):
    net = random_net(name)
    rng = np.random.default_rng(0)
    # Near ties: copies of one window that differ in a byte or two, among others.
    close = np.tile(rng.integers(256, size=net.width, dtype=np.uint8), 6)
    close[rng.integers(len(close), size=10)] = 0
    contents = [close.tobytes() + rng.bytes(160 * net.width), make_pe(0, size=40_000)]
    packed = net.pack(contents)
    with torch.no_grad(), kernels.using(NumbaKernels()):
        expected, _ = malconv.MaxPoolNet.winners_given(net, packed, net.encode(packed.rows))
        monkeypatch.setattr(malconv.MaxPoolNet, "winners_given", lambda *_: pytest.fail("it did not screen"))
        pooled, winners = net.winners(packed)
        torch.testing.assert_close(pooled, expected, atol=1e-5, rtol=0)
        torch.testing.assert_close(net.activate(net.states_at(packed, winners)), expected, atol=1e-5, rtol=0)


def test_dropped_bytes_have_a_zero_embedding_and_the_rest_are_rescaled(pair):
    net, plain = pair
    (content,) = noise([1000 if net.max_bytes else 32_000])
    packed, dropped = net.pack([content]), torch.arange(len(content)) % 3 == 0
    packed.tokens[: len(content)][dropped] = DROPPED
    packed.gain = 1.5
    with torch.no_grad():
        plain.embedding.weight *= 1.5
        try:
            expected = plain.classify(plain.embed(content) * ~dropped[None, :, None])
        finally:
            plain.embedding.weight /= 1.5
        torch.testing.assert_close(net.head(net.pool(packed)), expected, atol=1e-4, rtol=0)


def test_integrated_gradients_match_captum(pair):
    net, plain = pair
    contents = noise([499, 1000, 9001])
    for content, shares in zip(contents, OpenFiles.open(net, contents).integrated_gradients(6), strict=True):
        embedded = plain.embed(content).detach()
        baseline = plain.embedding.weight.detach()[256].expand_as(embedded)
        expected = IntegratedGradients(plain.classify).attribute(
            embedded, baseline, n_steps=6, method="riemann_middle"
        )
        expected = expected[0].sum(1).detach().numpy()
        assert np.linalg.norm(shares - expected) < 5e-3 * np.linalg.norm(expected)


@settings(max_examples=6)
@given(
    st.lists(st.sampled_from(["block", "scatter", "append", "twice", "copy"]), min_size=3, max_size=5),
    st.integers(0, 99),
)
def test_random_edit_sequences(pair, operations, seed):
    net, plain = pair
    # Not the contents' own stream: repeated bytes would tie, and a tie has no one gradient.
    rng = np.random.default_rng([seed, 1])
    contents = [np.frombuffer(content, np.uint8).copy() for content in noise(rng.choice(EDGES[2:], 3), seed)]
    files = OpenFiles.open(net, contents)
    for operation in operations:
        if operation == "copy":
            order = rng.integers(3, size=3)
            files, contents = files.copy(order), [contents[file].copy() for file in order]
        if operation == "append":
            suffixes = [
                rng.integers(256, size=rng.choice([0, 1, 500, 4200]), dtype=np.uint8) for _ in contents
            ]
            offsets = [len(old) + np.arange(len(new)) for old, new in zip(contents, suffixes, strict=True)]
            files, patch = files.append(suffixes)
            contents = [np.concatenate(parts) for parts in zip(contents, suffixes, strict=True)]
        else:
            if operation == "block":
                offsets = [
                    np.arange(*np.sort(rng.integers(len(content) + 1, size=2))) for content in contents
                ]
            else:
                offsets = [
                    np.unique(rng.integers(len(content), size=rng.integers(4))) for content in contents
                ]
            values = [rng.integers(256, size=len(own), dtype=np.uint8) for own in offsets]
            patch = files.patch(files.positions(offsets))
            patch.write(np.concatenate(values))
            if operation == "twice":  # most rows stay as they are
                values[0] = 255 - values[0]
                patch.write(np.concatenate(values))
            for content, own, new in zip(contents, offsets, values, strict=True):
                content[own] = new
        np.testing.assert_allclose(files.scores, plain_scores(plain, contents), atol=1e-4)
        embedded = [plain.embed(content.tolist()).detach().requires_grad_() for content in contents]
        whole = torch.autograd.grad(sum(plain.classify(one) for one in embedded), embedded)
        expected = torch.cat([gradient[0, own] for gradient, own in zip(whole, offsets, strict=True)])
        assert (patch.gradient() - expected).norm() <= 1e-2 * expected.norm() + 1e-7


def test_a_step_ends_at_the_nearest_byte():
    torch.manual_seed(0)
    table, gradient, values = torch.randn(258, 8), torch.randn(2000, 8), torch.randint(256, (2000,)).short()
    points = table[values.long()] - 9 * gradient / gradient.norm(dim=1, keepdim=True)
    distances = torch.cdist(points.double(), table[:256].double())
    found = kernels.of(table).step_bytes(values, gradient, torch.full((2000,), 9.0), table)
    torch.testing.assert_close(
        distances.gather(1, found.long()[:, None])[:, 0], distances.amin(1), rtol=1e-4, atol=0
    )


def test_disarming_does_not_change_a_score(pair):
    net, plain = pair
    armed, disarmed = make_pe(1), make_pe(1, disarmed=True)
    assert armed != disarmed
    np.testing.assert_allclose(
        Detector(net).score([armed, disarmed]), plain_scores(plain, [disarmed] * 2), atol=1e-4
    )


@given(st.integers(1, 40))
def test_avastnets_strips_lose_no_tile(tiles):
    net = random_net("avastnet")
    rows = torch.randint(257, (tiles + net.halo, net.stride), dtype=torch.int16)
    torch.testing.assert_close(net.train().encode(rows), net.eval().encode(rows), atol=1e-4, rtol=0)
