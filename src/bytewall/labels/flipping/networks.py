"""The three image models: a small CNN, and pretrained networks with a new head. Only this needs torch."""

import copy
from dataclasses import dataclass
from typing import cast

import numpy as np
import torch
from torch import nn

from bytewall.errors import BytewallError
from bytewall.labels.data.features import IMAGE_SIDE
from bytewall.labels.flipping.models import Model, Predictions

_BATCH = 64


def load_backbone(model: Model) -> nn.Module:
    """The pretrained network without its classifier, for images of one channel."""
    try:
        import timm
    except ImportError as error:
        raise BytewallError(
            f"{model.name} needs timm: pip install timm, or Bytewall's `vision` extra"
        ) from error
    try:
        return timm.create_model(str(model.weights), pretrained=True, num_classes=0, in_chans=1).eval()
    except Exception as error:  # the hub's client has many ways to say that it is offline
        raise BytewallError(
            f"{model.name}: cannot load the weights timm/{model.weights} ({type(error).__name__}). Run once "
            "with access to the Hugging Face Hub, or copy a cache that holds them to HF_HOME"
        ) from error


@dataclass(frozen=True, eq=False)
class ImageClassifier:
    """Holds what does not depend on labels, so a frozen backbone sees each image once for all rates."""

    inputs: torch.Tensor  # one for each distinct sample
    body: nn.Module | None  # the backbone, if it is to be trained
    device: str

    @classmethod
    def prepare(
        cls, images: np.ndarray, train: np.ndarray, backbone: nn.Module | None, fine_tune: bool, device: str
    ) -> "ImageClassifier":
        inputs = torch.from_numpy(images.astype(np.float32))[:, None]
        inputs = _standardised(inputs, train, None)
        if backbone is None or fine_tune:
            return cls(inputs, backbone, device)
        return cls(_standardised(_outputs(copy.deepcopy(backbone), inputs, device), train, 0), None, device)

    def fit_and_predict(
        self, train: np.ndarray, labels: np.ndarray, test: np.ndarray, seed: int, epochs: int
    ) -> Predictions:
        with torch.random.fork_rng([] if self.device == "cpu" else [self.device]):
            torch.manual_seed(seed)
            network = self._new_network(int(labels.max()) + 1).to(self.device).train()
            optimiser = torch.optim.Adam(
                network.parameters(), 1e-3 if self.body is None else 1e-4, fused=True
            )
            rows, targets = torch.from_numpy(train), torch.from_numpy(labels)
            for _ in range(epochs):
                # Batches of even size: batch normalisation fails on a last one of one image.
                for batch in torch.randperm(len(rows)).tensor_split(-(-len(rows) // _BATCH)):
                    scores = network(_on(self.device, self.inputs[rows[batch]]))
                    optimiser.zero_grad()
                    nn.functional.cross_entropy(scores, targets[batch].to(self.device)).backward()
                    optimiser.step()
        logits = _outputs(network, self.inputs[test], self.device).numpy()
        return Predictions(logits.argmax(axis=1), logits[:, 1] - logits[:, 0] if labels.max() == 1 else None)

    def _new_network(self, families: int) -> nn.Module:
        if self.body is not None:
            return nn.Sequential(
                copy.deepcopy(self.body), nn.Linear(cast(int, self.body.num_features), families)
            )
        if self.inputs.ndim == 2:
            return nn.Linear(self.inputs.shape[1], families)
        return nn.Sequential(
            *(nn.Conv2d(1, 16, 5, stride=2, padding=2), nn.MaxPool2d(2), nn.ReLU()),
            *(nn.Conv2d(16, 32, 3, padding=1), nn.MaxPool2d(2), nn.ReLU()),
            *(nn.Flatten(), nn.Linear(32 * (IMAGE_SIDE // 8) ** 2, 128), nn.ReLU(), nn.Linear(128, families)),
        ).to(memory_format=torch.channels_last)


def _standardised(inputs: torch.Tensor, train: np.ndarray, dim: int | None) -> torch.Tensor:
    spread, mean = torch.std_mean(inputs[train], dim, correction=0)
    return (inputs - mean) / (spread + 0.1 * spread.mean() + 1e-6)  # some features are all but constant


def _on(device: str, batch: torch.Tensor) -> torch.Tensor:
    return batch.to(device, memory_format=torch.channels_last if batch.ndim == 4 else torch.preserve_format)


@torch.no_grad()
def _outputs(network: nn.Module, inputs: torch.Tensor, device: str) -> torch.Tensor:
    network.to(device).eval()
    return torch.cat([network(_on(device, batch)).cpu() for batch in inputs.split(_BATCH)])
