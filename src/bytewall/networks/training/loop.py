"""The training loop. Every random draw derives from the seed and the step, so resuming changes nothing."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from datetime import timedelta
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from bytewall.corpus.sample import Problem, Sample
from bytewall.corpus.splits import Splits, require_both_classes
from bytewall.detectors.detector import Detector, identities
from bytewall.detectors.rates import auc, detection_rates
from bytewall.errors import BytewallError
from bytewall.networks.certified import CertifiedNet
from bytewall.networks.custom import CustomNet
from bytewall.networks.training._augmentations import augmented_count
from bytewall.networks.training.batches import Batch, Batches
from bytewall.networks.training.checkpoints import Checkpoints
from bytewall.networks.training.processes import Processes
from bytewall.networks.training.seeding import seed_filters
from bytewall.networks.training.settings import NetworkSettings
from bytewall.networks.training.step import Step
from bytewall.networks.training.validation import Validation
from bytewall.progress import log, track

# Within a long epoch, the augmentations' threshold is refreshed on some of the validation files.
_RECALIBRATE_STEPS, _RECALIBRATE_FILES = 1000, 1000
# A later epoch has had more augmentation, so it is the best unless its AUC is lower by more than this.
_AS_GOOD = 0.002
# The host runs this far ahead of a GPU before it waits for the losses.
_AHEAD_BYTES = 256 << 20


class Trainer:
    """Trains `detector` in place. It saves to `checkpoint` as it goes, and resumes from there.

    A checkpoint belongs to `splits`. If some of their files are to be left out, `used` holds the rest.
    """

    def __init__(
        self,
        detector: Detector,
        splits: Splits,
        settings: NetworkSettings,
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
        self.processes.copy_first(net)
        self.step = Step(net, settings)
        self.batches = Batches(net, self.splits.train, settings, self.processes)
        self._losses: list[Tensor] = []  # of the steps that `progress` has not yet counted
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
        started, device = time.perf_counter() - progress.seconds, self.net.device
        counted = progress.bytes
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            for batch in track(
                self.batches.of_epoch(epoch, first), f"epoch {epoch + 1}", self.epoch_steps - first
            ):
                if progress.step % _RECALIBRATE_STEPS == 0 and augmented_count(self.settings):
                    self.validate([s for s in self.splits.validation if not s.malicious][:_RECALIBRATE_FILES])
                self._losses.append(self._step(batch))
                progress.step += 1
                progress.bytes += batch.size
                if (
                    (due := self.checkpoints.due)
                    or device.type == "cpu"
                    or progress.bytes > counted + _AHEAD_BYTES
                ):
                    self._count_losses()
                    counted, progress.seconds = progress.bytes, time.perf_counter() - started
                if due:
                    self.checkpoints.save(progress)
        self.lost = {
            path: each for lost in self.processes.gather(self.batches.lost) for path, each in lost.items()
        }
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
        self.checkpoints.save(progress)

    def _step(self, batch: Batch) -> Tensor:
        """Returns the batch's mean loss, without waiting for it."""
        number = self.progress.step
        if isinstance(self.net, CustomNet):
            _seed_torch(self.net.device, [self.settings.seed, number, self.processes.rank])
        totals = self.step(next(batch.parts), number, self.detector.threshold)
        for _ in range(1, batch.part_count):
            earlier = [total.clone() for total in totals]
            totals = tuple(
                map(torch.add, earlier, self.step(next(batch.parts), number, self.detector.threshold))
            )
        loss, *gradients = self.processes.summed(totals)
        for weight, gradient in zip(self.step.weights, gradients, strict=True):
            weight.grad = gradient
        self.optimiser.step()
        self.optimiser.zero_grad()
        self.net.weights_changed()
        return loss.clone()

    def _count_losses(self) -> None:
        for loss in torch.stack(self._losses).tolist() if self._losses else ():
            if not math.isfinite(loss):
                raise BytewallError("the loss is no longer a finite number; lower the learning rate")
            self.progress.epoch_loss += loss / self.epoch_steps
        self._losses = []

    def validate(self, samples: Sequence[Sample]) -> Validation:
        """Score these samples, and set the threshold from them."""
        self._count_losses()
        self.processes.copy_first(self.net)  # a user's module may keep running statistics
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
