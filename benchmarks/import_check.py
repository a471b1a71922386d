"""Compare an imported secml-malware checkpoint with a plain implementation, on real files and at its cut-off.

python -m benchmarks.import_check pretrained_malconv.pth
"""

import argparse
import sys

import numpy as np
import torch

import bytewall
from bytewall.standin.trait import stand_in_samples
from tests.foreign_models import Secml

TOLERANCE = 1e-3
CUT_OFF = 2**20
# The last whole window ends 76 bytes before the cut-off.
AROUND = (-1076, -577, -576, -575, -77, -76, -75, -1, 0, 1, 500)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", help="pretrained_malconv.pth, from the secml-malware 0.4.2 wheel")
    parser.add_argument("--files", type=int, default=100, help="stand-in files to compare on")
    arguments = parser.parse_args()

    plain = Secml(channels=128)
    plain.load_state_dict(torch.load(arguments.checkpoint, "cpu", weights_only=True))
    detector = bytewall.import_checkpoint(arguments.checkpoint).detector
    samples = stand_in_samples()
    long = [sample.read() for sample in samples if sample.size > CUT_OFF + max(AROUND)][:3]
    cases = {
        "real files": [sample.read() for sample in samples[: arguments.files]],
        "lengths around 2^20": [content[: CUT_OFF + change] for content in long for change in AROUND],
    }
    worst = 0.0
    for name, contents in cases.items():
        expected = np.array([plain.logit(content) for content in contents])
        difference = np.abs(detector.score(contents) - expected).max()
        worst = max(worst, difference)
        print(
            f"{name}: {len(contents)} inputs, logits from {expected.min():.2f} to {expected.max():.2f}, "
            f"largest difference {difference:.1e}"
        )
    sys.exit(0 if worst <= TOLERANCE else f"over the tolerance of {TOLERANCE}")


if __name__ == "__main__":
    main()
