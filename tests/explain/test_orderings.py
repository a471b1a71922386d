import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from bytewall.explain.orderings import SHARES, n_ord, s_ord
from bytewall.networks.engine.editing import OpenFiles
from tests.plain_models import NETS, plain_twin, random_net


@torch.no_grad()
def brute_force(plain, content, attributions, threshold, shares):
    """Both areas, with the whole plain network run again at every step."""
    order = sorted(range(len(content)), key=lambda offset: -attributions[offset])

    def maliciousness(tokens):
        return torch.sigmoid(plain.classify(plain.embedding(torch.tensor([tokens]))) - threshold).item()

    masked, restored = [], []
    for share in [0, *shares]:
        top = set(order[: int(share * len(content))])
        masked.append(maliciousness([256 if at in top else byte for at, byte in enumerate(content)]))
        restored.append(1 - maliciousness([byte if at in top else 256 for at, byte in enumerate(content)]))
    return [(sum(curve) - (curve[0] + curve[-1]) / 2) / len(shares) for curve in (masked, restored)]


def steep_net(name):
    """Random weights barely move a score, which would let a wrong curve pass."""
    net = random_net(name)
    if hasattr(net, "output"):
        net.output.weight.data *= 20
    return net


def assert_equal_to_brute_force(net, contents, attribute, shares):
    files = OpenFiles.open(net, contents)
    attributions, threshold = attribute(files), float(files.scores.mean())
    tokens, scores = files.packed.tokens.clone(), files.scores.copy()
    areas = np.array([ordering(files, attributions, threshold, shares) for ordering in (n_ord, s_ord)]).T
    expected = [
        brute_force(plain_twin(net), content, own, threshold, shares)
        for content, own in zip(contents, attributions, strict=True)
    ]
    np.testing.assert_allclose(areas, expected, atol=1e-4)
    assert torch.equal(files.packed.tokens, tokens) and np.array_equal(files.scores, scores)
    return areas


@pytest.mark.parametrize("name", NETS)
@pytest.mark.parametrize("attribute", [OpenFiles.gradients, OpenFiles.integrated_gradients])
def test_orderings_equal_brute_force(name, attribute):
    rng = np.random.default_rng(0)
    areas = assert_equal_to_brute_force(steep_net(name), [rng.bytes(2300), rng.bytes(700)], attribute, SHARES)
    assert np.abs(areas - 0.5).max() > 1e-3


def test_orderings_equal_brute_force_one_byte_at_a_time():
    content, every_byte = np.random.default_rng(1).bytes(64), [count / 64 for count in range(1, 65)]
    assert_equal_to_brute_force(steep_net("malconv-cut-off"), [content], OpenFiles.gradients, every_byte)


@settings(max_examples=10)
@given(st.lists(st.integers(1, 400), min_size=1, max_size=3), st.integers(0, 2**32 - 1))
def test_any_lengths_and_tied_attributions(lengths, seed):
    rng = np.random.default_rng(seed)
    contents = [rng.bytes(length) for length in lengths]
    ties = [rng.integers(-2, 3, length).astype(np.float32) for length in lengths]
    assert_equal_to_brute_force(steep_net("malconv-unrectified"), contents, lambda _: ties, SHARES)


def test_true_attributions_do_better_than_reversed_ones():
    files = OpenFiles.open(steep_net("malconv"), [np.random.default_rng(2).bytes(3000)])
    (true,), threshold = files.integrated_gradients(), float(files.scores[0])
    for ordering in n_ord, s_ord:
        assert ordering(files, [true], threshold) < ordering(files, [-true], threshold)
