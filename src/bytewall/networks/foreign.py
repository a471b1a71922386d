"""Reads other projects' checkpoints, and maps each project's conventions on to `MalConv`."""

import pickle
import warnings
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from bytewall.errors import BytewallError
from bytewall.networks.engine.packing import EMBEDDING_SIZE, PADDING
from bytewall.networks.malconv import MalConv
from bytewall.networks.sizes import check_sizes
from bytewall.progress import log
from bytewall.storage import StrPath

LARGEST_CHECKPOINT = 1 << 30
_UNSUPPORTED_PREPROCESSING = ("header", "non_instruction_mask")


@dataclass(frozen=True)
class Layout:
    layers: tuple[str, ...]  # the embedding, value, gate, dense and output layers
    shifted: bool  # token 0 is padding, and a byte's token is its value plus one
    rectified: bool
    pools_padding: bool
    max_bytes: int | None = None
    pads_cut_tile: bool = False
    restarts_every: int | None = None  # its windows begin afresh at multiples of this
    default_stride: int | None = None  # where the stride is a setting of its own, which weights do not show


LAYOUTS = {
    "secml-malware/maltorch": Layout(
        ("embedding_1", "conv1d_1", "conv1d_2", "dense_1", "dense_2"),
        shifted=False,
        rectified=True,
        pools_padding=True,
        max_bytes=2**20,
    ),
    "MalConv2": Layout(
        ("embd", "conv_1", "conv_2", "fc_1", "fc_2"),
        shifted=True,
        rectified=False,
        pools_padding=True,
        max_bytes=16_000_000,
        restarts_every=2**16,
        default_stride=512,
    ),
    "RS-Del": Layout(
        ("embed_1", "conv_1", "conv_2", "fc_1", "fc_2"),
        shifted=True,
        rectified=False,
        pools_padding=False,
        pads_cut_tile=True,
    ),
}


def read_foreign(path: StrPath, max_bytes: int | None = None) -> tuple[str, MalConv]:
    """The name of the checkpoint's layout, and the net that it describes."""
    path = Path(path)
    if not path.is_file():
        raise BytewallError(f"{path}: no such checkpoint file")
    try:
        return _convert(_load(path), max_bytes)
    except BytewallError as error:
        raise BytewallError(f"{path}: {error}") from error
    except pickle.UnpicklingError as error:
        raise BytewallError(
            f"{path}: refused: it is damaged, or holds more than tensors and plain values, so that loading "
            "it could run code. If you trust it, load it yourself and save its `state_dict()` alone"
        ) from error
    except Exception as error:  # torch raises all manner of exceptions on damaged input
        cause = " ".join(str(error).split())[:200] or type(error).__name__
        raise BytewallError(f"{path}: damaged, or not a PyTorch checkpoint ({cause})") from error


def _load(path: Path) -> Any:
    size = path.stat().st_size
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
    if size > LARGEST_CHECKPOINT:
        raise BytewallError(f"holds over {LARGEST_CHECKPOINT >> 20} MB, the limit for checkpoints")
    if path.suffix == ".safetensors":
        return safetensors.torch.load(path.read_bytes())
    with warnings.catch_warnings(action="ignore"):  # about pickle protocols, which the user cannot change
        return torch.load(path, map_location="cpu", weights_only=True)


def _convert(checkpoint: Any, max_bytes: int | None) -> tuple[str, MalConv]:
    if not isinstance(checkpoint, dict):
        raise BytewallError(f"holds a {type(checkpoint).__name__}, not a dictionary of weights")
    stored = checkpoint.get("model_state_dict") or checkpoint.get("state_dict") or checkpoint
    weights = {
        key.removeprefix("module."): tensor  # as `DataParallel` saves them
        for key, tensor in stored.items()
        if isinstance(key, str) and key.endswith((".weight", ".bias"))
    }
    name = _layout_of(weights)
    # A view can repeat one stored number without limit, and would do so in memory once it is copied.
    if any(tensor.nbytes > tensor.untyped_storage().nbytes() for tensor in weights.values()):
        raise BytewallError("holds a tensor that is larger than its data")
    layout = LAYOUTS[name]
    embedding, value, gate, dense, output = (weights[f"{layer}.weight"] for layer in layout.layers)
    channels, width, hidden = len(value), value.shape[-1], len(dense)
    if embedding.shape != (PADDING + 1, EMBEDDING_SIZE) or value.shape[1:-1] != (EMBEDDING_SIZE,):
        shapes = f"{tuple(embedding.shape)} and filters of {tuple(value.shape)}"
        raise BytewallError(f"has an embedding of {shapes}; only 257 tokens in 8 dimensions are supported")
    if len(output) not in (1, 2):
        raise BytewallError(f"has {len(output)} outputs, so it is not a benign/malicious detector")
    _check_windows(checkpoint, layout, width)

    sizes: dict[str, Any] = {"channels": channels, "width": width, "hidden": hidden}
    settings = checkpoint.get("conf") or {}  # RS-Del's training configuration
    sizes["max_bytes"] = settings.get("data_size", layout.max_bytes) if max_bytes is None else max_bytes
    for option in _UNSUPPORTED_PREPROCESSING:
        if settings.get(option) is not None:
            raise BytewallError(
                f"was trained with {option}={settings[option]}, so it does not read files as they are"
            )
    if (smoothing := settings.get("perturbation")) not in (None, "NullPerturbation"):
        log.warning("warning: this is the base network, without its smoothing by %s", smoothing)
    try:
        check_sizes(sizes, value.numel())
    except ValueError as error:
        raise BytewallError(f"cannot be imported: {error}") from error
    value_bias, gate_bias, dense_bias, output_bias = (weights[f"{each}.bias"] for each in layout.layers[1:])
    sizes["pads_cut_tile"] = layout.pads_cut_tile and bool((sizes["max_bytes"] or 0) % width)
    with torch.random.fork_rng([]):
        net = MalConv(
            **sizes, rectified=layout.rectified, pools_padding=layout.pools_padding, masks_header=False
        )
    net.load_state_dict(
        {
            "embedding": embedding.roll(-1, 0) if layout.shifted else embedding,
            "filters": torch.stack([value, gate]).mT,
            "bias": torch.stack([value_bias, gate_bias]),
            "dense.weight": dense,
            "dense.bias": dense_bias,
            "output.weight": _log_odds(output),
            "output.bias": _log_odds(output_bias),
        }
    )
    if not all(weight.isfinite().all() for weight in net.parameters()):
        raise BytewallError("holds weights that are not finite numbers")
    return name, net.eval()


def _check_windows(checkpoint: dict[Any, Any], layout: Layout, width: int) -> None:
    """`MalConv` lays windows end to end. Weights that were trained on other windows would score otherwise."""
    if (exponent := checkpoint.get("log_stride")) is not None:
        stride = 2 ** min(exponent, 64)
    elif (stride := checkpoint.get("stride")) is None and layout.default_stride not in (None, width):
        raise BytewallError(
            f"does not say its stride; if that is {width}, save `stride` beside `model_state_dict`"
        )
    if stride not in (None, width):
        raise BytewallError(
            f"has windows of {width} at another stride, {stride}; only windows end to end are supported"
        )
    if layout.restarts_every and layout.restarts_every % width:
        raise BytewallError(
            f"has windows of {width} that begin afresh every {layout.restarts_every:,} bytes; only widths "
            "that divide that are supported"
        )


def _layout_of(weights: dict[str, Tensor]) -> str:
    """Further layers would be ignored in silence, so the match must be exact."""
    layers = {key.rpartition(".")[0] for key in weights}
    for name, layout in LAYOUTS.items():
        if layers == set(layout.layers):
            return name
    found = ", ".join(sorted(layers))[:200] or "none"
    raise BytewallError(
        f"not a MalConv of {', '.join(LAYOUTS)} (its layers: {found}). For another architecture, "
        "pass your own nn.Module to bytewall.train"
    )


def _log_odds(output: Tensor) -> Tensor:
    """A softmax over (benign, malicious) is a sigmoid of the difference."""
    return output.float().diff(dim=0) if len(output) == 2 else output
