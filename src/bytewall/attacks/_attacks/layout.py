"""Attacks on the bytes that a loader ignores: the DOS header, slack, and a gap before the sections.

They follow Demetrio et al. (2021) and Suciu et al. (2019), and repair no pointer or size.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from bytewall.attacks._attacks.goal import Descent, Generators, Goal, random_bytes
from bytewall.attacks._attacks.steering import Steered, best_of
from bytewall.attacks.attack import Attack, Outcome
from bytewall.attacks.splices import Edit
from bytewall.attacks.target import Target, for_each
from bytewall.corpus.files.pe import header_start, parse_headers
from bytewall.indices import runs

if TYPE_CHECKING:
    from bytewall.networks.engine.editing import OpenFiles

_POINTER = range(60, 64)
_SECTION_ENTRY_BYTES = 40
_FILE_ALIGNMENT, _SHIFTS_TRIED = 512, 4
_FILLS_TRIED = 3
_STEP_SHARE = 0.25  # of the iterations: so few bytes settle soon


class _Overwriting(Steered):
    """It may set the bytes that `find_free` marks to anything."""

    budgeted, relaxed = False, True

    def find_free(self, target: Target) -> np.ndarray:
        raise NotImplementedError

    def free(self, target: Target) -> np.ndarray:
        if self.family not in target.studies:
            target.studies[self.family] = self.find_free(target)
        return target.studies[self.family]

    def applies_to(self, target: Target) -> bool:
        return bool(self.free(target).any())

    def allows(self, target: Target, edit: Edit) -> bool:
        return edit.overwrites_only() and bool(self.free(target)[edit.replaced].all())

    def descend(self, files: "OpenFiles", targets: Sequence[Target], goal: Goal, rngs: Generators) -> Descent:
        from bytewall.attacks._attacks.optimiser import optimise_from_random

        offsets = [np.flatnonzero(self.free(target)) for target in targets]
        goal = replace(goal, iterations=max(1, int(_STEP_SHARE * goal.iterations)))
        return optimise_from_random(files, offsets, goal, rngs)

    def search(self, target: Target, rng: np.random.Generator, iterations: int) -> Outcome:
        starts, stops = runs(self.free(target))
        count = int((stops - starts).sum())
        fills = [np.zeros(count, np.uint8), random_bytes(rng, count)]
        if target.donors and not target.detector.scorer.certifies:
            fills += [np.resize(excerpt, count) for excerpt in target.donors.excerpts[:_FILLS_TRIED]]
        return best_of(target, [Edit(starts, stops, stops - starts, fill) for fill in fills])


class DosHeader(_Overwriting):
    """All before the PE header, but for the first two bytes and the pointer to it."""

    family, title = "dos-header", "DOS header"

    def find_free(self, target: Target) -> np.ndarray:
        free = np.zeros(len(target), bool)
        free[2 : header_start(target.content.tobytes()) or 0] = True
        free[_POINTER.start : _POINTER.stop] = False
        return free


class Slack(_Overwriting):
    """The padding after the section table, after each section's own size, and between sections."""

    family = "slack"

    def find_free(self, target: Target) -> np.ndarray:
        free = np.zeros(len(target), bool)
        if target.sections:
            entries = parse_headers(target.content.tobytes()).sections
            table_end = max(entry.get_file_offset() for entry in entries) + _SECTION_ENTRY_BYTES
            free[table_end : max(section.stop for section in target.sections)] = True
            for entry in entries:
                used = min(entry.SizeOfRawData, entry.Misc_VirtualSize or entry.SizeOfRawData)
                free[entry.get_PointerToRawData_adj() : entry.PointerToRawData + used] = False
        return free


class _Gap(_Overwriting):
    """The bytes that `Shift` has put in, which it notes in the target's studies."""

    family = "gap"


class Shift(Attack):
    """Whole units of file alignment go in before the first section, and are then optimised."""

    family, title, relaxed = "shift", "content shift", True

    def applies_to(self, target: Target) -> bool:
        return bool(target.sections) and self.allowance(target) >= _FILE_ALIGNMENT

    def allows(self, target: Target, edit: Edit) -> bool:
        at_start = (edit.starts == target.sections[0].start) & (edit.stops == edit.starts)
        return bool(at_start.all()) and not edit.spent % _FILE_ALIGNMENT and super().allows(target, edit)

    def builds_on(self, earlier: Attack) -> bool:
        return isinstance(earlier, Shift)

    def run(self, targets: Sequence[Target], rngs: Generators, iterations: int) -> list[Outcome]:
        shifts = for_each(self._best_shift, targets)
        outcomes = [Outcome(shift) for shift, _ in shifts]
        if targets[0].detector.scorer.certifies:  # whatever fills the gap can only add evidence
            return outcomes
        unturned = [index for index, (_, gap) in enumerate(shifts) if gap > 0]
        shifted = [_shifted(targets[index], shifts[index][0]) for index in unturned]
        fills = _Gap().run(shifted, [rngs[index] for index in unturned], iterations) if unturned else []
        for index, target, fill in zip(unturned, shifted, fills, strict=True):
            shift, gap = shifts[index]
            if target.gaps([fill.edit])[0] < gap:
                outcomes[index] = replace(fill, edit=shift.followed_by(fill.edit, targets[index].content))
        return outcomes

    def _best_shift(self, target: Target) -> tuple[Edit, float]:
        most = self.allowance(target) // _FILE_ALIGNMENT
        tried = 1 if target.detector.scorer.certifies else _SHIFTS_TRIED
        sizes = _FILE_ALIGNMENT * np.arange(most, max(0, most - tried), -1)
        edits = [Edit.insertion(target.sections[0].start, np.zeros(size, np.uint8)) for size in sizes]
        gaps = target.gaps(edits)
        return edits[int(gaps.argmin())], float(gaps.min())


def _shifted(target: Target, shift: Edit) -> Target:
    content = shift.applied_to(target.content)
    gap = np.zeros(len(content), bool)
    gap[shift.starts[0] :][: shift.spent] = True
    return Target(target.detector, content, target.malicious, target.donors, studies={_Gap.family: gap})
