"""The table of every file's score and split, as a file of its own."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING

from bytewall.outputs.claims import Claim, claim_file
from bytewall.report.detection import scores_table
from bytewall.report.spreadsheet import as_csv
from bytewall.storage import StrPath, write_atomically

if TYPE_CHECKING:
    from bytewall.evaluation.results import Evaluation
    from bytewall.training.train import Training

_OPENING = b'"path","label","family","month","split","score"'


def write_scores(result: "Training | Evaluation", out: StrPath, *, overwrite: bool = False) -> Path:
    """Write the CSV file of `train --scores`. Unlike a report's, its paths are whole."""
    with claim_scores(out, overwrite=overwrite) as claim:
        return write_claimed_scores(result, claim)


def claim_scores(
    out: StrPath | None, *, overwrite: bool, inputs: Sequence[object] = ()
) -> AbstractContextManager[Claim]:
    return claim_file(out, overwrite=overwrite, inputs=inputs, is_earlier_result=_is_scores)


def write_claimed_scores(result: "Training | Evaluation", claim: Claim) -> Path:
    files = result.file_scores
    claim.protect([each.path for each in files])
    write_atomically(claim.targets[0], as_csv(scores_table(files)))
    return claim.targets[0]


def _is_scores(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_OPENING)) == _OPENING
