"""The training loop. Every random draw derives from the seed and the step, so resuming changes nothing."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import asdict
from datetime import timedelta
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from bytewall.corpus.sample import Problem, Sample
from bytewall.corpus.splits import Splits, require_both_classes
from bytewall.detectors.calibration import auc, detection_rates
from bytewall.detectors.detector import Detector, identities
from bytewall.detectors.networks.certified import CertifiedNet
from bytewall.detectors.networks.engine.net import Net
from bytewall.detectors.networks.engine.screening import has_fast_bf16
from bytewall.errors import BytewallError
from bytewall.evaluation.threats.suite import LARGEST_TARGET
from bytewall.progress import log, track
from bytewall.training.networks._augmentations import augment, augmented_count
from bytewall.training.networks.batches import Batch, Example, epoch_batches
from bytewall.training.networks.bound import bound_losses, losses
from bytewall.training.networks.checkpoints import Checkpoints
from bytewall.training.networks.noise import InputDropout, dense_dropout, shifted
from bytewall.training.networks.processes import Processes
from bytewall.training.networks.seeding import seed_filters
from bytewall.training.networks.validation import Validation
from bytewall.training.settings import Settings

# Within a long epoch, the augmentations' threshold is refreshed on some of the validation files.
_RECALIBRATE_STEPS, _RECALIBRATE_FILES = 1000, 1000
# A later epoch has had more augmentation, so it is the best unless its AUC is lower by more than this.
_AS_GOOD = 0.002


class _Loss(nn.Module):
    """A module of its own, because DDP synchronises gradients around a forward call."""

    def __init__(self, net: Net, settings: Settings) -> None:
        super().__init__()
        self.net, self.settings = net, settings
        self.input_dropout = InputDropout(settings.input_dropout, settings.seed, net.device)

    def forward(self, examples: list[Example], rngs: list[np.random.Generator], step: int) -> Tensor:
        contents = [
            shifted(self.net, example.content, rng) for example, rng in zip(examples, rngs, strict=True)
        ]
        packed = self.net.pack(contents)
        self.input_dropout.apply(packed, rngs)
        malicious = np.array([example.malicious for example in examples])
        dropout = dense_dropout(self.settings.dense_dropout or 0, rngs)
        if isinstance(self.net, CertifiedNet) and self.settings.bound_budget:
            each = bound_losses(self.net, packed, malicious, dropout, self.settings.bound_budget, step)
        else:
            each = losses(self.net.head(self.net.pool(packed), dropout), malicious)
        return (each * each.new_tensor([example.weight for example in examples])).sum()


class Trainer:
    """Trains `detector` in place. It saves to `checkpoint` as it goes, and resumes from there.

    A checkpoint belongs to `splits`. If some of their files are to be left out, `used` holds the rest.
    """

    def __init__(
        self,
        detector: Detector,
        splits: Splits,
        settings: Settings,
        checkpoint: Path | None = None,
        processes: Processes | None = None,
        used: Splits | None = None,
    ) -> None:
        self.net = net = detector.scorer.editable()
        self.detector, self.splits, self.processes = detector, used or splits, processes or Processes()
        self.settings = settings = settings.completed(
            len(splits.train), net.learning_rate, net.dense_dropouts.get(settings.method, 0.0)
        )
        if (settings.batch_size or 0) < self.processes.count:
            raise BytewallError(
                f"a batch of {settings.batch_size} cannot be shared by {self.processes.count} processes"
            )
        self.epoch_steps = settings.epoch_steps(len(self.splits.train))
        self.optimiser = torch.optim.Adam(net.parameters(), lr=settings.learning_rate or 0, fused=True)
        self.checkpoints = Checkpoints(checkpoint, detector, self.optimiser, splits, settings, self.processes)
        self.progress = self.checkpoints.resume()
        self.lost: dict[str, Problem] = {}  # training files that could not be read
        if isinstance(net, CertifiedNet) and not len(detector.seen) and not self.progress.step:
            started = time.perf_counter()
            seed_filters(net, self.splits.train, settings.seed)
            self.progress.seconds += time.perf_counter() - started
        self.loss = self.processes.synchronised(_Loss(net, settings))
        self.half_precision = net.mixed_precision and has_fast_bf16(net.device)
        detector.seen = np.union1d(detector.seen, identities([*splits.train, *splits.validation]))

    def epochs(self) -> Iterator[int]:
        """Train the epochs that are left, yielding each one's number with the detector calibrated."""
        progress, last = self.progress, self.settings.epochs or 0
        while len(progress.history) < last:
            self._train_epoch(len(progress.history))
            record = progress.history[-1]
            left = timedelta(
                seconds=round(progress.seconds / len(progress.history) * (last - len(progress.history)))
            )
            log.info(
                "epoch %d/%d: loss %.4f, validation TPR %.3f, %s left",
                record.epoch,
                last,
                record.loss,
                record.tpr,
                left,
            )
            yield len(progress.history)

    def _train_epoch(self, epoch: int) -> None:
        progress, detector = self.progress, self.detector
        first = progress.step - epoch * self.epoch_steps
        batches = epoch_batches(
            self.splits.train, self.settings, epoch, first, self.processes, self.net.max_bytes
        )
        started = time.perf_counter() - progress.seconds
        with torch.random.fork_rng([self.net.device] if self.net.device.type == "cuda" else []):
            for batch in track(batches, f"epoch {epoch + 1}", self.epoch_steps - first):
                if progress.step % _RECALIBRATE_STEPS == 0 and augmented_count(self.settings):
                    self.validate([s for s in self.splits.validation if not s.malicious][:_RECALIBRATE_FILES])
                loss, size = np.sum(self.processes.gather(self._step(batch)), 0)
                progress.step += 1
                progress.epoch_loss += float(loss) / self.epoch_steps
                progress.bytes += int(size)
                progress.seconds = time.perf_counter() - started
                self.checkpoints.save_if_due(progress)
        self.lost = {path: each for lost in self.processes.gather(self.lost) for path, each in lost.items()}
        readable = (sample for sample in self.splits.train if sample.path not in self.lost)
        require_both_classes(readable, "what could be read of the training split")
        validation = self.validate(self.splits.validation)
        progress.seconds = time.perf_counter() - started
        scores, malicious = validation.scores, validation.malicious
        tpr = float(detection_rates(scores, malicious, detector.threshold).tpr)
        progress.finish_epoch(tpr, detector.threshold, auc(scores, malicious))
        if not any((each.auc or 0) > auc(scores, malicious) + _AS_GOOD for each in progress.history):
            progress.best_epoch = epoch + 1
            self.checkpoints.best_weights = {name: array.copy() for name, array in self.net.arrays().items()}
        detector.training |= asdict(self.settings) | {"epochs": epoch + 1} | progress.totals()
        self.checkpoints.save_if_due(progress, force=True)

    def _step(self, batch: Batch) -> tuple[float, int]:
        """Returns this process's share of the batch's mean loss, and the bytes that it read."""
        _seed_torch(self.net.device, [self.settings.seed, self.progress.step, self.processes.rank])
        self.optimiser.zero_grad()
        loss, size = 0.0, 0
        for number in range(1, batch.part_count + 1):
            examples = next(batch.parts)
            self.lost |= {each.problem.path: each.problem for each in examples if each.problem}
            size += sum(len(example.content) for example in examples)
            with self.processes.accumulating(self.loss) if number < batch.part_count else nullcontext():
                loss += self._add_gradient(examples)
            del examples  # before the next part is waited for
        if not math.isfinite(loss):
            raise BytewallError("the loss is no longer a finite number; lower the learning rate")
        self.optimiser.step()
        self.net.weights_changed()
        return loss, size

    def _add_gradient(self, examples: list[Example]) -> float:
        net, settings = self.net, self.settings
        rngs = [
            np.random.default_rng([settings.seed, self.progress.step, example.place, 1])
            for example in examples
        ]
        with torch.autocast(
            net.device.type, torch.bfloat16, enabled=self.half_precision, cache_enabled=False
        ):
            for example, rng in zip(examples, rngs, strict=True):
                if (
                    example.place < augmented_count(settings)
                    and example.weight
                    and len(example.content) <= LARGEST_TARGET
                ):
                    example.content = augment(
                        net, example.content, example.malicious, self.detector.threshold, settings, rng
                    )
            net.train()
            loss = self.loss(examples, rngs, self.progress.step) / settings.batch_size
        (loss * self.processes.count).backward()  # DDP averages the processes' gradients
        net.eval()
        return loss.item()

    def validate(self, samples: Sequence[Sample]) -> Validation:
        """Score these samples, and set the threshold from them."""
        parts = self.processes.gather(self.detector.score_samples(self.processes.share(samples)))
        validation = Validation.of(parts, self.settings.fpr)
        self.detector.threshold = validation.calibration.threshold
        return validation


def _seed_torch(device: torch.device, entropy: list[int]) -> None:
    """For the dropout layers of a user's own module."""
    generator = (
        torch.cuda.default_generators[device.index] if device.type == "cuda" else torch.default_generator
    )
    generator.manual_seed(int(np.random.SeedSequence(entropy).generate_state(1)[0]))
