"""Models and checkpoints on disk: safetensors with JSON metadata, so that loading runs no code."""

import json
import math
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from bytewall.detectors.detector import Detector
from bytewall.detectors.networks.avastnet import AvastNet
from bytewall.detectors.networks.certified import CertifiedNet
from bytewall.detectors.networks.custom import CustomNet
from bytewall.detectors.networks.devices import choose_device
from bytewall.detectors.networks.engine.net import Net
from bytewall.detectors.networks.malconv import MalConv
from bytewall.errors import BytewallError
from bytewall.storage import StrPath, write_atomically

FORMAT_VERSION = 1
ARCHITECTURES: dict[str, type[Net]] = {net.architecture: net for net in (MalConv, AvastNet, CertifiedNet)}
_WEIGHTS, _EXTRA = "net.", "extra."
_SWITCHES = ("rectified", "pools_padding", "masks_header")
_LARGEST_SIZE = 4096  # of any layer that a file may ask for


def save(detector: Detector, path: StrPath, extra: dict[str, Tensor] | None = None) -> None:
    """`extra` holds what turns a model into a checkpoint."""
    tensors = {_WEIGHTS + name: tensor for name, tensor in detector.net.state_dict().items()}
    tensors |= {_EXTRA + name: tensor for name, tensor in (extra or {}).items()}
    tensors["seen"] = torch.from_numpy(detector.seen)
    metadata = {
        "format_version": str(FORMAT_VERSION),
        "architecture": detector.net.architecture,
        "settings": json.dumps(detector.net.settings()),
        "threshold": repr(detector.threshold),
        "training": json.dumps(detector.training),
    }
    own = {name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}
    write_atomically(path, safetensors.torch.save(own, metadata))


def load(
    model: StrPath | Detector, *, device: str | None = None, module: nn.Module | None = None
) -> Detector:
    """Open a model file. One that was trained from your own `nn.Module` needs an instance as `module`."""
    if isinstance(model, Detector):
        if device is not None:
            model.net.to(choose_device(device))
        return model
    return load_with_extra(model, device=device, module=module)[0]


def load_with_extra(
    path: StrPath, *, device: str | None = None, module: nn.Module | None = None
) -> tuple[Detector, dict[str, Tensor]]:
    if not Path(path).is_file():
        raise BytewallError(f"{path}: no such model file")
    target = choose_device(device)
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            _check_version(metadata)
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        detector = _rebuild(metadata, tensors, module)
    except BytewallError as error:
        raise BytewallError(f"{path}: {error}") from error
    except (safetensors.SafetensorError, OSError, KeyError, TypeError, ValueError, RuntimeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else " ".join(str(error).split())[:300]
        raise BytewallError(f"{path}: damaged, or not a Bytewall model ({cause})") from error
    detector.net.to(target).eval()
    return detector, _under(_EXTRA, tensors)


def _check_version(metadata: dict[str, str]) -> None:
    if "format_version" not in metadata:
        raise BytewallError("not a Bytewall model; `bytewall import` converts other checkpoints")
    if metadata["format_version"] != str(FORMAT_VERSION):
        version = metadata["format_version"]
        raise BytewallError(
            f"has format version {version}, and this Bytewall reads {FORMAT_VERSION}; upgrade it"
        )


def _rebuild(metadata: dict[str, str], tensors: dict[str, Tensor], module: nn.Module | None) -> Detector:
    settings, training = json.loads(metadata["settings"]), json.loads(metadata["training"])
    threshold, seen, weights = float(metadata["threshold"]), tensors["seen"], _under(_WEIGHTS, tensors)
    if not (isinstance(settings, dict) and isinstance(training, dict)):
        raise ValueError("its metadata is malformed")
    if seen.dtype != torch.int64 or seen.dim() != 1:
        raise ValueError("its list of training files is malformed")
    if metadata["architecture"] == CustomNet.architecture:
        if module is None:
            raise BytewallError(f"holds a {settings['module']}; open it with bytewall.load(path, module=...)")
        net: Net = CustomNet(module)
    else:
        check_sizes(settings, sum(tensor.numel() for tensor in weights.values()))
        with torch.random.fork_rng([]):
            net = ARCHITECTURES[metadata["architecture"]](**settings)
    net.load_state_dict(weights)
    if not (math.isfinite(threshold) and all(weight.isfinite().all() for weight in net.parameters())):
        raise ValueError("it holds numbers that are not finite")
    return Detector(net, threshold, training, seen.numpy())


def check_sizes(settings: dict[str, Any], stored_values: int) -> None:
    """Refuse settings that would allocate more than the file holds."""
    sizes = [settings.get(name, 1) for name in ("channels", "width", "hidden")]
    if (
        not all(type(size) is int and 0 < size <= _LARGEST_SIZE for size in sizes)
        or sizes[0] * sizes[1] > stored_values
    ):
        raise ValueError("its layer sizes are out of range")
    cut_off = settings.get("max_bytes")
    if cut_off is not None and not (type(cut_off) is int and sizes[1] <= cut_off < 1 << 40):
        raise ValueError("its cut-off is out of range")
    if not all(type(settings.get(name, False)) is bool for name in _SWITCHES):
        raise ValueError("its settings are malformed")


def _under(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}
