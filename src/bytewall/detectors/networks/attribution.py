"""A net's score, shared out among a file's bytes by integrated gradients."""

import torch

from bytewall.detectors.networks.engine.editing import OpenFiles
from bytewall.detectors.networks.engine.net import Net
from bytewall.detectors.protocol import Attribution


def attribute(net: Net, content: bytes, steps: int) -> Attribution:
    opened = OpenFiles.open(net, [content])
    (shares,) = opened.integrated_gradients(steps)
    with torch.no_grad():
        baseline = net.head(net.pool(net.lay_out(opened.lengths, net.device))).item()
    return Attribution(float(opened.scores[0]), baseline, shares, steps)
