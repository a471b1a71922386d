"""The processes that train together under `torchrun`. Without it, there is one."""

import atexit
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed, nn

Item = TypeVar("Item")


@dataclass(frozen=True)
class Processes:
    rank: int = 0
    count: int = 1

    @classmethod
    def join(cls, device: torch.device) -> "Processes":
        if int(os.environ.get("WORLD_SIZE", 1)) < 2:
            return cls()
        if device.type == "cuda":
            torch.cuda.set_device(device)
        if not distributed.is_initialized():
            distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
            atexit.register(distributed.destroy_process_group)
        return cls(distributed.get_rank(), distributed.get_world_size())

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    def share(self, items: Sequence[Item]) -> Sequence[Item]:
        return items[self.rank :: self.count]

    def gather(self, own: Item) -> list[Item]:
        """Every process's value. It also makes them wait for each other."""
        if self.count == 1:
            return [own]
        everyone: list[Any] = [None] * self.count
        distributed.all_gather_object(everyone, own)
        return everyone

    def summed(self, own: Sequence[Tensor]) -> Sequence[Tensor]:
        """Each tensor's sum over the processes, in place and in one exchange."""
        if self.count > 1:
            distributed.all_reduce(joined := torch.cat([tensor.flatten() for tensor in own]))
            for tensor, total in zip(own, joined.split([tensor.numel() for tensor in own]), strict=True):
                tensor.copy_(total.view_as(tensor))
        return own

    def copy_first(self, module: nn.Module) -> None:
        """Give every process the first one's weights and buffers."""
        for tensor in module.state_dict().values() if self.count > 1 else ():
            distributed.broadcast(tensor, 0)
