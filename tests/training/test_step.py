"""The step that a GPU captures, as far as a CPU can show: replayed, on meta tensors, and compiled."""

import weakref
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from bytewall.networks.engine import kernels
from bytewall.networks.engine.kernels.plain import PLAIN
from bytewall.networks.training import _augmentations as augmentations
from bytewall.networks.training import step as step_module
from bytewall.networks.training.batches import Part
from bytewall.networks.training.graphs import Graphs
from bytewall.networks.training.settings import NetworkSettings
from bytewall.networks.training.step import Step
from tests.plain_models import random_net

SETTINGS = NetworkSettings(
    method="greedyblock", budget=0.1, dense_dropout=0.2, bound_budget=0, batch_size=3, augmented_files=2
)


@pytest.fixture(autouse=True)
def short_search(monkeypatch):
    monkeypatch.setattr(augmentations, "SEARCH", augmentations.Search(iterations=2))
    monkeypatch.setattr(step_module, "_FEWEST_TOKENS", 4096)
    monkeypatch.setattr(step_module, "_SIZES", 1)
    monkeypatch.setattr(step_module, "has_fast_bf16", lambda device: False)


def part(net, seed, lengths=None):
    rng = np.random.default_rng(seed)
    contents = [rng.bytes(length) for length in lengths or rng.integers(300, 1000, 3)]
    return Part(np.arange(3), rng.random(3) < 0.5, np.ones(3, bool), net.raw_batch(contents))


def traced(work, inputs):
    """As a CUDA graph does, a trace keeps the operations and forgets the Python that chose them."""
    graph = make_fx(work)(*inputs)
    return lambda: torch.no_grad()(graph)(*inputs)


def assert_alike(found, expected):
    for each, own in zip(found, expected, strict=True):
        assert (each.cpu() - own).norm() <= 1e-3 * own.norm()


@pytest.mark.parametrize(
    ("name", "input_dropout"),
    [("malconv-small", 0.1), ("malconv-padded-cut", 0), ("certified-small", 0), ("avastnet", 0.1)],
)
def test_a_replay_on_other_files_and_weights_equals_the_direct_step(name, input_dropout, monkeypatch, caplog):
    net, captures = random_net(name), []
    monkeypatch.setattr(augmentations, "SEARCH", augmentations.Search(iterations=1 + (name != "avastnet")))
    direct, captured = (Step(net, replace(SETTINGS, input_dropout=input_dropout)) for _ in range(2))
    captured.graphs = Graphs(lambda *arguments: captures.append(1) or traced(*arguments))
    with kernels.portable():
        for number, threshold in enumerate([1e3, -1e3, 0.0]):
            assert_alike(
                captured(part(net, number), number, threshold), direct(part(net, number), number, threshold)
            )
            with torch.no_grad():
                for weight in net.parameters():
                    weight *= 1.05
    assert len(captures) == 1 and not caplog.text


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("name", ["malconv", "certified", "avastnet"])
def test_a_gpu_replays_the_step_that_torch_alone_takes(name, caplog):
    net = random_net(name).place("cuda")
    direct, captured = Step(net, SETTINGS), Step(net, SETTINGS)
    direct.graphs = None
    for number in range(3):
        with kernels.portable():
            expected = [each.cpu() for each in direct(part(net, number), number, 0.0)]
        assert_alike(captured(part(net, number), number, 0.0), expected)
    assert not caplog.text


@pytest.mark.parametrize("fault", ["fails", "differs"])
def test_a_bad_capture_is_given_up(fault, caplog):
    def capture(work, inputs):
        if fault == "fails":
            raise RuntimeError("not permitted when stream is capturing")
        return lambda: (work(*inputs)[0] + 1,)

    graphs = Graphs(capture)
    assert [graphs.run("key", lambda x: (2 * x,), [torch.tensor(x)])[0] for x in (1.0, 2.0)] == [2, 4]
    assert caplog.text.count("could not be captured") == 1


def test_a_new_shape_that_finds_no_room_beside_the_graphs_runs_without_them(caplog):
    alive = weakref.WeakSet()  # the replays, which hold their memory

    def capture(work, inputs):
        alive.add(replay := lambda: work(*inputs))
        return replay

    def work(x):
        if len(x) > 1 and alive:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return (2 * x,)

    graphs = Graphs(capture)
    assert [graphs.run("key", work, [torch.ones(size)])[0].sum() for size in (1, 1, 3, 1)] == [2, 2, 6, 2]
    assert caplog.text.count("memory is too full") == 1 and not alive


class _NothingFromTheHost(TorchDispatchMode):
    """A meta tensor cannot be read back. This also refuses what a capture cannot send."""

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        result = function(*arguments, **options or {})
        assert all(
            each.is_meta or not each.dim()
            for each in tree_leaves([arguments, result])
            if torch.is_tensor(each)
        ), function
        return result


def step_without_data(name, quick):
    def capture(work, inputs):
        with _NothingFromTheHost():
            return work(*inputs)

    step = Step(net := random_net(name).to("meta"), SETTINGS)
    step.graphs = SimpleNamespace(run=lambda key, work, inputs: capture(work, inputs))
    with kernels.using(quick):
        _, *gradients = step(part(net, 0, [200_000, 30_001, 77]), 0, 0.0)
    assert [each.shape for each in gradients] == [weight.shape for weight in net.parameters()]


@pytest.mark.parametrize("name", ["malconv", "certified", "avastnet"])
def test_a_step_in_torch_alone_reads_nothing_back(name):
    step_without_data(name, PLAIN)


@pytest.mark.parametrize("capability", [80, 90])
def test_a_step_in_triton_reads_nothing_back_and_its_kernels_fit(capability, monkeypatch):
    triton = pytest.importorskip("triton")
    from bytewall.networks.engine.kernels import gpu

    driver = SimpleNamespace(
        get_current_target=lambda: triton.backends.compiler.GPUTarget("cuda", capability, 32),
        get_current_device=lambda: f"sm_{capability}",
        get_current_stream=lambda device: 0,
    )
    compiled = {}

    def compile_only(kernel, grid, *arguments):
        assert grid[0] < 2**31 and all(0 < size < 2**16 for size in grid[1:])
        binary = kernel.warmup(*arguments, grid=grid)
        assert binary.asm["cubin"] and f".target sm_{capability}" in binary.asm["ptx"]
        compiled[kernel] = max(compiled.get(kernel, 0), binary.metadata.shared)

    monkeypatch.setattr(triton.runtime.driver, "_active", driver)
    monkeypatch.setattr(gpu, "launch", compile_only)
    for name in ("malconv", "certified", "avastnet"):
        step_without_data(name, gpu.TritonKernels())
    assert set(compiled) == {each for each in vars(gpu).values() if isinstance(each, triton.JITFunction)}
    assert max(compiled.values()) <= 48 << 10  # what any CUDA device gives a block without being asked
