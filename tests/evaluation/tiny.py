"""Models small enough that their best attack can be worked out by hand."""

import hashlib

import numpy as np
import torch
from torch import nn

from bytewall.corpus.sample import Sample
from bytewall.detectors.detector import Detector
from bytewall.networks.certified import CertifiedNet
from bytewall.networks.custom import CustomNet
from bytewall.networks.malconv import MalConv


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


GRAMS = [bytes(range(first, first + 8)) for first in range(128, 232, 8)]


def matcher(grams=GRAMS):
    """Each gram that a file holds adds its own weight to the score."""
    net = CertifiedNet(len(grams))
    with torch.no_grad():
        net.embedding[:256] = (
            torch.tensor(np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], 1)) * 2.0 - 1
        )
        net.filters[0] = 20 * net.embedding[torch.tensor([list(gram) for gram in grams])]
        net.bias[:], net.offset[()] = -20 * 63, 0
        net.weights[:] = torch.arange(len(grams)) % 3 + 1.0
    return net.eval()


class Spotter(nn.Module):
    """Scores 1 if a file holds a string, and else -1: there is no gradient, and no score in between."""

    def __init__(self, string):
        super().__init__()
        self.embedding, self.string = nn.Embedding.from_pretrained(torch.arange(257.0)[:, None]), string

    def classify(self, embedded):
        content = embedded.detach().flatten().clamp(max=255).to(torch.uint8).numpy().tobytes()
        return 0 * embedded.sum() + (1 if self.string in content else -1)


def spotting(string):
    return Detector(CustomNet(Spotter(string)).eval(), 0.0)


def samples_of(folder, contents, label="malicious"):
    samples = []
    for content in contents:
        digest = hashlib.sha256(content).hexdigest()
        (folder / digest).write_bytes(content)
        samples.append(Sample(str(folder / digest), len(content), digest, label))
    return samples
