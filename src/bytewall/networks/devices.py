"""Choosing where a model runs."""

import os
import re

import torch

from bytewall.errors import BytewallError


def choose_device(name: str | torch.device | None = None) -> torch.device:
    """The named device, or the best there is: under `torchrun`, this process's own GPU."""
    if name is None:
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if not re.fullmatch(r"cpu|cuda(:\d+)?", str(name).lower()):
        raise BytewallError(f"device {str(name)!r}: use cpu, cuda or cuda:N")
    device = torch.device(str(name).lower())
    if device.type == "cuda":
        index = int(os.environ.get("LOCAL_RANK", 0)) if device.index is None else device.index
        if index >= torch.cuda.device_count():
            raise BytewallError(
                f"device {str(name)!r}: this machine has {torch.cuda.device_count()} usable GPUs"
            )
        # TF32's 10-bit products would make scores depend on the device. NVIDIA's containers turn it on.
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
        torch.backends.cudnn.deterministic = True  # so that training repeats exactly
        return torch.device("cuda", index)
    return device


def has_fast_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()
