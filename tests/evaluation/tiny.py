"""Models small enough that their best attack can be worked out by hand."""

import hashlib

import torch
from torch import nn

from bytewall.corpus.sample import Sample
from bytewall.detectors.detector import Detector
from bytewall.detectors.networks.custom import CustomNet
from bytewall.detectors.networks.malconv import MalConv


class ByteSum(nn.Module):
    """Each byte adds (value - 128) / 128, so a zero takes away 1."""

    masks_header = False

    def __init__(self, score=lambda total: total, max_bytes=None):
        super().__init__()
        self.embedding = nn.Embedding.from_pretrained(
            torch.cat([torch.arange(256) / 128 - 1, torch.zeros(1)])[:, None]
        )
        self.score, self.max_bytes = score, max_bytes

    def classify(self, embedded):
        return self.score(embedded.sum())


def summing(threshold, **options):
    return Detector(CustomNet(ByteSum(**options)).eval(), threshold)


def byte_sum(content):
    return sum(content) / 128 - len(content)


def trapdoor():
    """Scores 1, unless some aligned window of 8 bytes is nearly all 0xFF: only then is there a gradient."""
    net = MalConv(channels=1, width=8, hidden=1)
    with torch.no_grad():
        for weight in net.parameters():
            weight.zero_()
        net.embedding[255, 0] = net.filters[0, 0, :, 0] = 1
        net.bias[0], net.bias[1] = -7, 30
        net.dense.weight[:], net.output.weight[:], net.output.bias[:] = 1, -3, 1
    return Detector(net.eval(), 0.0)


def samples_of(folder, contents, label="malicious"):
    samples = []
    for content in contents:
        digest = hashlib.sha256(content).hexdigest()
        (folder / digest).write_bytes(content)
        samples.append(Sample(str(folder / digest), len(content), digest, label))
    return samples
