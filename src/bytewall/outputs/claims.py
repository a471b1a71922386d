"""A command claims its output before the work starts, and holds the claim until the result is written.

    with claim_file(out, overwrite=overwrite, inputs=[data]) as claim:
        claim.protect_corpus(corpus := load_corpus(data))  # a label file may name samples anywhere
        write_atomically(out, ...)

    with claim_folder(out, ["result.json", "best.safetensors"], overwrite=overwrite) as claim:
        with claim.replacing() as stage:  # the earlier files stay until this block ends without an error
            write_atomically(stage / "result.json", ...)

A claim of `None` does nothing, which suits an optional output. Reports have their own, in `outputs.reports`.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING

from bytewall.errors import BytewallError
from bytewall.outputs.inputs import files_under, identity, paths_in
from bytewall.outputs.locks import locked
from bytewall.outputs.swapping import Swap
from bytewall.storage import StrPath, remove_partials, writing_to

if TYPE_CHECKING:
    from bytewall.corpus.loading import Corpus


@dataclass
class Claim:
    targets: list[Path]
    overwrite: bool
    inputs: list[str] = field(default_factory=list)

    def protect(self, *inputs: object) -> None:
        """Refuse, now and when the result is written, to replace any of these files."""
        self.inputs += paths_in(inputs) if self.targets else ()
        _refuse_inputs(self.targets, self.inputs)

    def protect_corpus(self, corpus: "Corpus") -> None:
        if any(map(os.path.exists, self.targets)):
            # An earlier result that lies in a source is skipped as no program, or as having no label.
            skipped = [each for each in corpus.skipped if each.kind in ("conflict", "unreadable")]
            named = [each.path for each in corpus.samples] + [each.path for each in skipped]
            _refuse_inputs(self.targets, paths_in([named, *corpus.copies.values()]))

    def check(self, paths: Sequence[Path]) -> None:
        """Refuse unless these files may be replaced."""
        _refuse_inputs(paths, self.inputs)
        for path in filter(os.path.exists, paths):
            if not path.is_file():
                kind = "a folder" if path.is_dir() else "a device, pipe or socket"
                raise BytewallError(f"{path}: is {kind}; name a file to write")
            if not self.overwrite:
                raise BytewallError(f"{path}: already exists; choose another name or pass --overwrite")

    @contextmanager
    def replacing(self, stale: Iterable[str] = ()) -> Iterator[Path]:
        """An empty folder, whose files then take the place of the claimed ones and of the `stale` ones."""
        leader = self.targets[0]
        folder, swap = leader.parent, Swap(leader)
        with writing_to(folder):
            try:
                swap.new.mkdir(parents=True)
                yield swap.new
                leaving = [*stale, *(target.relative_to(folder).as_posix() for target in self.targets)]
                self.check([folder / name for name in (*leaving, *swap.staged())])
                swap.commit(leaving)
            except BytewallError as error:
                raise BytewallError(str(error).replace(str(swap.new), str(folder))) from error
            finally:
                swap.clear()


def _is_model(path: Path) -> bool:
    with path.open("rb") as file:
        head = file.read(10)
    return head[8:] == b'{"' and int.from_bytes(head[:8], "little") < path.stat().st_size


@contextmanager
def claim_file(
    path: StrPath | None,
    *,
    overwrite: bool,
    inputs: Sequence[object] = (),
    is_earlier_result: Callable[[Path], bool] = _is_model,
    working_suffixes: Sequence[str] = (),
) -> Iterator[Claim]:
    """`inputs` are the command's own arguments: paths, sources, lists of them and `ReadOptions`.

    Every file under an input folder is an input, unless it `is_earlier_result`.
    `working_suffixes` name the files that the run keeps beside `path`.
    """
    targets = [] if path is None else [Path(path)]
    for target in targets:
        with writing_to(target):
            if target.is_file() and not is_earlier_result(target):
                _refuse_inputs(targets, files_under(paths_in(inputs)))
    with _claim(targets, overwrite, inputs) as claim:
        for target, suffix in product(targets, working_suffixes):
            working = target.with_name(target.name + suffix)
            _refuse_inputs([working], paths_in(inputs))
            remove_partials(working)
        yield claim


@contextmanager
def claim_folder(
    folder: StrPath | None, names: Sequence[str], *, overwrite: bool, inputs: Sequence[object] = ()
) -> Iterator[Claim]:
    """Claim these files of `folder`, and leave its others alone. The first name marks a whole result."""
    with _claim([] if folder is None else [Path(folder, name) for name in names], overwrite, inputs) as claim:
        yield claim


@contextmanager
def _claim(targets: list[Path], overwrite: bool, inputs: Sequence[object]) -> Iterator[Claim]:
    claim = Claim(targets, overwrite)
    claim.protect(*inputs)
    Claim(targets, overwrite=True).check(targets)  # nothing is locked beside a folder or a device
    with ExitStack() as locks:
        for target in targets:
            locks.enter_context(locked(target))
            with writing_to(target):
                remove_partials(target)
                Swap(target).clear()
        claim.check(targets)
        yield claim


def _refuse_inputs(targets: Sequence[Path], inputs: Iterable[str]) -> None:
    existing = {key: target for target in targets if (key := identity(target))}
    for path in inputs if existing else ():
        if (key := identity(path)) in existing:
            same = "" if os.path.abspath(path) == os.path.abspath(existing[key]) else f" ({path})"
            raise BytewallError(
                f"{existing[key]}: is an input{same}, and is never changed; choose another name"
            )
