"""The detectors as they are usually written, with `nn.Conv1d` and autograd over the whole input."""

import numpy as np
import torch
from torch import nn
from torch.nn import functional

PADDED_LENGTH = 1_048_500  # a multiple of 500: oneDNN's backward pass crashes at 2^20


class MalConv(nn.Module):
    shortest = 500

    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(257, 8, padding_idx=256)
        self.value, self.gate = nn.Conv1d(8, 128, 500, 500), nn.Conv1d(8, 128, 500, 500)
        self.head = nn.Sequential(nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 1))

    def classify(self, embedded):
        inputs = embedded.transpose(1, 2).contiguous()
        return self.head((self.value(inputs).relu() * self.gate(inputs).sigmoid()).amax(2))

    def forward(self, tokens):
        return self.classify(self.embedding(tokens))


class AvastNet(MalConv):
    shortest = 9000

    def __init__(self):
        nn.Module.__init__(self)
        self.embedding = nn.Embedding.from_pretrained(torch.randn(257, 8).sign() / 16)
        lower = nn.Conv1d(8, 48, 32, 4), nn.ReLU(), nn.Conv1d(48, 96, 32, 4), nn.ReLU(), nn.MaxPool1d(4)
        self.body = nn.Sequential(
            *lower, nn.Conv1d(96, 128, 16, 8), nn.ReLU(), nn.Conv1d(128, 192, 16, 8), nn.ReLU()
        )
        dense = nn.Linear(192, 192), nn.SELU(), nn.Linear(192, 160), nn.SELU(), nn.Linear(160, 128), nn.SELU()
        self.head = nn.Sequential(*dense, nn.Linear(128, 1))

    def classify(self, embedded):
        return self.head(self.body(embedded.transpose(1, 2).contiguous()).mean(2))


def tokens_of(model, contents, length=None):
    """Padded to `length`, or one file at its own length rounded up to whole windows."""
    length = length or max(model.shortest, -(-len(contents[0]) // 500) * 500)
    tokens = np.full((len(contents), length), 256, np.int32)
    for row, content in zip(tokens, contents, strict=True):
        row[: len(content)] = np.frombuffer(content, np.uint8)[:length]
    return torch.from_numpy(tokens).to(model.embedding.weight.device)


@torch.no_grad()
def score(model, batches, length=None):
    return [model(tokens_of(model, batch, length)).tolist() for batch in batches]


def forward_and_backward(model, contents):
    for content in contents:
        logit = model(tokens_of(model, [content]))
        functional.binary_cross_entropy_with_logits(logit, torch.ones_like(logit)).backward()


def input_gradient(model, embedded):
    embedded = embedded.detach().requires_grad_()
    return torch.autograd.grad(model.classify(embedded).sum(), embedded)[0]


def integrated_gradients(model, content, steps=8):
    embedded = model.embedding(tokens_of(model, [content], PADDED_LENGTH)).detach()
    total = sum(input_gradient(model, embedded * (step + 0.5) / steps) for step in range(steps))
    return (total * embedded).sum(2) / steps


def gradient_steps(model, content, share, steps, length=None):
    """Optimise a `share` of the file's bytes: a whole-file gradient and a projection for each step."""
    tokens, table = tokens_of(model, [content], length), model.embedding.weight.detach()[:256]
    count = int(share * len(content))
    for _ in range(steps):
        embedded = model.embedding(tokens).detach()
        moved = embedded[0, :count] - input_gradient(model, embedded)[0, :count].sign()
        tokens[0, :count] = torch.cdist(moved, table).argmin(1)
