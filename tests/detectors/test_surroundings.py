"""What a machine may lack: a place for Numba's cache, a thread-safe layer, or a torch that we have tried."""

import json
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import torch
from packaging.requirements import Requirement
from torch import nn

import bytewall
from bytewall.detectors import model_file
from bytewall.networks.custom import CustomNet
from bytewall.rules.ruleset import Rule, RuleSet
from tests.imitations import make_pe
from tests.plain_models import random_net

SCAN = """
import json, sys, bytewall
scores = [each.score for model in sys.argv[2:] for each in bytewall.scan(model, sys.argv[1], device="cpu")]
from bytewall.compiling import jit
loops = sys.modules["bytewall.networks.engine.kernels.cpu_loops"]
uncached = jit(loops.kernel).stats.cache_path is None
print(json.dumps([scores, uncached, "bytewall.rules.kernels" in sys.modules]))
"""

TWO_THREADS = """
import numba, numpy, torch
from concurrent.futures import ThreadPoolExecutor
from bytewall.networks.engine import kernels
tokens, table = torch.randint(256, (1 << 18,), dtype=torch.int16), torch.randn(256, 8)
expected = table[tokens.long()]
def work(_):
    torch.get_num_threads()
    torch.set_num_threads(2)
    embed = kernels.of(tokens).embed
    return all([torch.equal(embed(tokens, table)[::512], expected[::512]) for _ in range(100)])
with ThreadPoolExecutor(2) as pool:
    print(*pool.map(work, range(2)), numba.threading_layer())
"""


def python(script, *arguments, **environment):
    command = [sys.executable, "-c", script, *arguments]
    finished = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    return finished.stdout


def test_scan_needs_no_place_for_a_cache(tmp_path):
    # Permissions do not stop root, so a file stands wherever a cache's folder would be.
    package = tmp_path / "site" / "bytewall"
    shutil.copytree(Path(bytewall.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    for folder, _, _ in os.walk(package):
        Path(folder, "__pycache__").touch()
    blocked = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), str(package / "__pycache__"))

    (sample := tmp_path / "sample").write_bytes(make_pe(0) + bytes(9 << 20) + b"far away")
    rules = RuleSet.of([Rule((b"far away",), 1.0, "core")])
    detectors = {
        tmp_path / "rules": bytewall.Detector(rules),
        tmp_path / "net": bytewall.Detector(random_net("certified")),
    }
    for path, detector in detectors.items():
        model_file.save(detector, path)
    output = python(SCAN, sample, *detectors, PYTHONPATH=str(package.parent), **blocked)
    expected = [1.0, *detectors[tmp_path / "net"].score([sample.read_bytes()])]
    assert json.loads(output) == [pytest.approx(expected, abs=1e-5), True, True]


def test_two_threads_share_numbas_fallback_layer():
    output = python(TWO_THREADS, NUMBA_THREADING_LAYER="workqueue", NUMBA_NUM_THREADS="2")
    assert output.split() == ["True", "True", "workqueue"]


def test_torch_is_capped_because_its_private_kernels_are_called():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text("utf-8"))["project"]
    (admitted,) = (
        each.specifier for each in map(Requirement, project["dependencies"]) if each.name == "torch"
    )
    assert str(torch.__version__) in admitted and "2.999" not in admitted


@pytest.mark.parametrize(
    ("classify", "found"),
    [
        (lambda embedded: embedded.mean(1), r"shape \[1, 2\]"),
        (lambda embedded: (embedded.mean(), embedded), "a tuple"),
        (lambda embedded: embedded.mean().item(), "a float"),
    ],
)
def test_a_module_that_gives_anything_but_one_logit_is_told_so(classify, found):
    module = nn.Module()
    module.embedding, module.classify = nn.Embedding(257, 2), classify
    with pytest.raises(bytewall.BytewallError, match=f"must give one logit.*{found}"):
        bytewall.Detector(CustomNet(module)).score([make_pe(0)])
