"""Other projects' MalConvs, written plainly from their conventions: the importer's oracles."""

import torch
from torch import nn
from torch.nn import functional


class Foreign(nn.Module):
    names: tuple[str, ...]
    outputs: int
    width = 500

    def __init__(self, channels=16, width=None):
        super().__init__()
        self.width = width = width or self.width
        self.layers = (
            nn.Embedding(257, 8),
            nn.Conv1d(8, channels, width, width),
            nn.Conv1d(8, channels, width, width),
            nn.Linear(channels, channels),
            nn.Linear(channels, self.outputs),
        )
        for name, layer in zip(self.names, self.layers, strict=True):
            self.add_module(name, layer)

    @torch.no_grad()
    def logit(self, content):
        embedding, value, gate, dense, output = self.layers
        embedded = embedding(self.tokens(torch.frombuffer(bytearray(content), dtype=torch.uint8).long()))
        gated = self.rectify(value(embedded.T)) * gate(embedded.T).sigmoid()
        return self.log_odds(output(dense(gated.max(1).values).relu())).item()


class Secml(Foreign):
    names, outputs = ("embedding_1", "conv1d_1", "conv1d_2", "dense_1", "dense_2"), 1
    rectify, log_odds = staticmethod(torch.relu), staticmethod(torch.squeeze)

    def tokens(self, content):
        return functional.pad(content[: 2**20], (0, max(0, 2**20 - len(content))), value=256)

    def checkpoint(self):
        return self.state_dict()


class Shifted(Foreign):
    outputs = 2
    padding_windows: int

    def tokens(self, content):
        return functional.pad(
            content + 1, (0, -len(content) % self.width + self.padding_windows * self.width)
        )

    def rectify(self, value):
        return value

    def log_odds(self, outputs):
        return outputs.double().softmax(0)[1].logit()


class MalConv2(Shifted):
    names, padding_windows = (
        ("embd", "conv_1", "conv_2", "fc_1", "fc_2"),
        3,
    )  # as in a batch with longer files
    width = 512

    def checkpoint(self):
        return {"epoch": 3, "model_state_dict": self.state_dict(), "stride": self.width}


class RsDel(Shifted):
    names, padding_windows = ("embed_1", "conv_1", "conv_2", "fc_1", "fc_2"), 0

    def checkpoint(self):
        return {"conf": {"header": None}, "state_dict": self.state_dict() | {"_reduce": torch.tensor(1)}}


def random_foreign(kind, *sizes):
    torch.manual_seed(0)
    model = kind(*sizes)
    model.layers[-1].weight.data *= 30  # so that logits differ by far more than the tolerance
    return model
