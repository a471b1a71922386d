"""Seeded corruptions of model files and foreign checkpoints: each is refused in words, or works."""

import io
import json
import random
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
import safetensors
import safetensors.torch
import torch

from bytewall import BytewallError, Detector, import_checkpoint, load, scan
from bytewall.detectors.model_file import save
from bytewall.networks.certified import CertifiedNet
from bytewall.networks.malconv import MalConv
from tests.foreign_models import MalConv2, RsDel, Secml, random_foreign
from tests.imitations import make_pe

CORRUPTIONS = 3000
SPARE_MEMORY = 1 << 30
CPU_SECONDS = 90
ODD_VALUES = [None, True, -1, 0, 1, 4096, 2**31, 10**30, 0.5, float("nan"), "", "x", [], [1], {}, {"a": 1}]


def with_damaged_bytes(content, rng):
    damaged = bytearray(content)
    # The structure is at the start, and in a zip also at the end.
    place = rng.choice([rng.randrange(1200), -rng.randrange(1, 1200), rng.randrange(len(content))])
    kind = rng.randrange(5)
    if kind == 0:
        del damaged[place:]
    elif kind == 1:
        damaged[place] ^= 1 << rng.randrange(8)
    elif kind == 2:
        damaged[place:place] = rng.randbytes(rng.randint(1, 16))
    else:
        damaged[place : place + 4] = rng.choice([b"\xff\xff\xff\x7f", b"9999", bytes(4), rng.randbytes(4)])
    return bytes(damaged)


def with_odd_tensor(tensors, rng):
    name = rng.choice(sorted(tensors))
    tensor = tensors[name]
    odd = [
        tensor.flatten()[:0],
        tensor[None],
        tensor.long(),
        tensor.bool(),
        tensor * torch.inf,
        tensor * 1e37,
    ]
    return tensors | {name: rng.choice(odd)} if rng.random() < 0.8 else {name: tensor}


def with_odd_metadata(path, rng):
    with safetensors.safe_open(path, "pt") as file:
        metadata, tensors = file.metadata(), file.get_tensors()
    key, odd = (
        rng.choice([*sorted(metadata), "settings", "settings", "tensor", "tensor"]),
        rng.choice(ODD_VALUES),
    )
    if key == "tensor":
        tensors = with_odd_tensor(tensors, rng)
    elif key == "settings":
        settings = json.loads(metadata[key])
        metadata[key] = json.dumps(settings | {rng.choice([*settings, "unknown"]): odd})
    else:
        metadata[key] = rng.choice([json.dumps(odd), "[" * 100_000, "avastnet", "custom"])
    return safetensors.torch.save(tensors, metadata)


def pickled(checkpoint, zipped):
    stream = io.BytesIO()
    torch.save(checkpoint, stream, _use_new_zipfile_serialization=zipped)
    return stream.getvalue()


def try_corruptions(folder):
    models = [folder / "malconv", folder / "certified"]
    for net, path in zip((MalConv(4, 16, 4, max_bytes=2000), CertifiedNet(4)), models, strict=True):
        save(Detector(net), path)
    foreign = [random_foreign(kind, 4, 16) for kind in (Secml, MalConv2, RsDel)]
    checkpoints = [pickled(model.checkpoint(), zipped) for model in foreign for zipped in (True, False)]
    damaged, sample = folder / "damaged", folder / "sample"
    sample.write_bytes(make_pe(0, size=1024))
    kinds = [
        (load, lambda rng: with_damaged_bytes(rng.choice(models).read_bytes(), rng)),
        (load, lambda rng: with_odd_metadata(rng.choice(models), rng)),
        (import_checkpoint, lambda rng: with_damaged_bytes(rng.choice(checkpoints), rng)),
        (import_checkpoint, lambda rng: with_damaged_bytes(rng.choice(checkpoints), rng)),
        (
            import_checkpoint,
            lambda rng: pickled(with_odd_tensor(rng.choice(foreign).state_dict(), rng), False),
        ),
    ]
    outcomes = Counter()
    for seed in range(CORRUPTIONS):
        read, corrupt = kinds[seed % len(kinds)]
        damaged.write_bytes(corrupt(random.Random(seed)))
        try:
            opened = read(damaged, device="cpu")
            (_,) = scan(getattr(opened, "detector", opened), sample)
            outcomes["worked"] += 1
        except BytewallError as error:
            outcomes["refused" if str(error).startswith(str(damaged)) else f"seed {seed}: {error}"] += 1
        except Exception as error:
            outcomes[f"seed {seed}: {error!r}"] += 1
    return outcomes


@pytest.mark.skipif(sys.platform != "linux", reason="the memory cap needs Linux")
def test_no_damaged_model_crashes_hangs_or_fills_the_memory(tmp_path):
    command = [sys.executable, "-m", "tests.detectors.test_damaged_models", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600, cwd=Path(__file__).parents[2])
    assert done.returncode == 0, done.stderr
    outcomes = json.loads(done.stdout)
    assert outcomes.keys() == {"worked", "refused"}
    assert min(outcomes.values()) > CORRUPTIONS / 10


if __name__ == "__main__":
    import resource

    torch.set_num_threads(1)
    in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (in_use + SPARE_MEMORY,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS,) * 2)
    print(json.dumps(try_corruptions(Path(sys.argv[1]))))
