"""Each quick kernel against its plain definition. Without a GPU, Triton's are interpreted."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from bytewall.detectors.detector import Detector
from bytewall.explain.blocks import top_blocks
from bytewall.networks.engine import kernels
from bytewall.networks.engine.kernels.checking import Checked, Examples
from bytewall.networks.engine.kernels.cpu import NumbaKernels
from bytewall.networks.engine.kernels.plain import PLAIN, Kernels
from tests.plain_models import plain_twin, random_net

CPU = torch.device("cpu")
NAMES = [name for name in vars(Kernels) if not name.startswith("_")]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(("channels", "width"), [(128, 500), (1, 2), (67, 513)])
def test_numba(name, channels, width):
    Examples(CPU, channels, width, seed=1).check(name, NumbaKernels())


def check_triton(device):
    from bytewall.networks.engine.kernels.gpu import TritonKernels

    sizes = [(3, 70)] if device == CPU else [(3, 70), (128, 500), (67, 513)]
    for name in NAMES:
        for channels, width in sizes:
            Examples(device, channels, width, seed=1).check(name, TritonKernels())
    Examples(device, 33).check("segment_max", TritonKernels())
    contents = [np.random.default_rng(length).bytes(length) for length in (1, 130)]
    for name in ("malconv-small", "certified-small"):
        plain = plain_twin(net := random_net(name))
        (expected := torch.cat([plain(content) for content in contents])).sum().backward()
        with kernels.using(TritonKernels()):
            (scores := net.to(device).head(net.pool(net.pack(contents)))).sum().backward()
        torch.testing.assert_close(scores.cpu(), expected, atol=1e-5, rtol=0)
        for key, gradient in plain.weight_gradients().items():
            assert (net.get_parameter(key).grad.cpu() - gradient).norm() < 1e-4 * gradient.norm(), key


@pytest.mark.skipif(not find_spec("triton"), reason="torch brings Triton on Linux only")
def test_triton():
    if torch.cuda.is_available():
        return check_triton(torch.device("cuda", 0))
    root = str(Path(__file__).parents[2])
    script = (
        f"import sys; sys.path[0] = {root!r}; from tests.detectors.test_kernels import *; check_triton(CPU)"
    )
    finished = subprocess.run(
        [sys.executable, "-c", script],
        env=os.environ | {"TRITON_INTERPRET": "1"},
        capture_output=True,
        text=True,
    )
    assert finished.returncode == 0, finished.stderr
    return None


@pytest.mark.parametrize("name", NAMES)
def test_each_check_can_fail(name):
    def spoilt(result):
        if isinstance(result, torch.Tensor):
            return result * 1.001 if result.is_floating_point() else result + 1
        if isinstance(result, tuple):
            return *result[:-1], spoilt(result[-1])
        if callable(result):
            return lambda *arguments: spoilt(result(*arguments))
        return type(result)(result.estimate, result.margin / 10)

    wrong = NumbaKernels()
    setattr(wrong, name, lambda *arguments: spoilt(getattr(NumbaKernels(), name)(*arguments)))
    with pytest.raises(ArithmeticError):
        Examples(CPU, 8, 50).check(name, wrong)


def test_a_kernel_that_is_wrong_or_breaks_cannot_reach_a_score(caplog):
    class Faulty(Kernels):
        def lay_out(self, *arguments):
            return super().lay_out(*arguments).flip(1)

        def segment_max(self, *arguments):
            raise RuntimeError("out of shared memory")

    detector, contents = Detector(random_net("malconv-small")), [bytes(range(200)), b"ab"]
    with kernels.using(Checked(Faulty(), CPU)):
        scores = detector.score(contents)
    np.testing.assert_allclose(scores, detector.score(contents), atol=1e-5)
    assert "quick lay_out failed" in caplog.text and "out of shared memory" in caplog.text


@given(st.integers(1, 70), st.integers(20, 600), st.sampled_from(["random", "aligned", "spiky"]))
def test_the_table_keeps_to_its_margin(channels, width, kind):
    generator = torch.Generator().manual_seed(channels * width)
    table, filters = (
        torch.randn(shape, generator=generator) for shape in ((258, 8), (2, channels, width, 8))
    )
    rows = torch.randint(258, (20, width), generator=generator).short()
    rows[:5] = rows[:5, :1].clone()  # runs of one byte
    if kind == "aligned":  # every entry of a run is the largest that there can be
        table[rows[0, 0]] *= 10
        filters[:] = table[rows[0, 0]] * torch.tensor([1, -1]).view(2, 1, 1, 1)
    if kind == "spiky":
        filters[:, :, 0] *= 100
    exact = PLAIN.window_product(table, filters)(rows)
    screen, offsets = NumbaKernels().window_screen(table, filters), torch.ones(2 * channels)
    assert ((screen.estimate(rows, offsets) - 1 - exact).abs() <= screen.margin).all()


@pytest.mark.parametrize("quick", [PLAIN, NumbaKernels()], ids=["plain", "numba"])
@given(st.integers(10, 300), st.integers(1, 5), st.integers(0, 99))
def test_top_blocks_are_those_of_an_explanation(quick, length, count, seed):
    rng, size = np.random.default_rng(seed), length // 2 // count
    shares = rng.integers(-3, 4, (20, 16)).astype(np.float32)  # with many ties
    arguments = map(torch.tensor, ([0] * 20, [7], [length], [size], [count]))
    (found,) = quick.top_blocks(torch.from_numpy(shares), *arguments, 5).tolist()
    expected = [7 + start for start in top_blocks(shares.ravel()[7 : 7 + length], size)]
    assert found == expected[:count] + [shares.size] * (5 - count)
