"""The files that a search keeps in its folder."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from bytewall.errors import BytewallError
from bytewall.outputs.reports import REPORT_NAME
from bytewall.results import to_plain
from bytewall.search.grid import Run, run_name
from bytewall.search.results import Candidate, SearchResult
from bytewall.storage import write_atomically

FORMAT_VERSION = 2  # version 1 has absolute paths, and does not name its run
BEST, PREDICTOR, RESULT = "best.safetensors", "predictor.json", "search.json"
RESULTS = (RESULT, BEST, PREDICTOR)
OUTPUTS = (*RESULTS, REPORT_NAME)
_FOLDERS_ABOVE = re.compile(r"(?<!\S)(?:[A-Za-z]:)?[/\\]\S*[/\\]")


def model_path(folder: Path, candidate: Candidate) -> Path:
    return folder / "models" / f"{candidate.name}.safetensors"


def checkpoint_path(folder: Path, run: Run) -> Path:
    return folder / "checkpoints" / f"{run_name(run)}.checkpoint"


def remove_checkpoints(folder: Path) -> None:
    for path in folder.glob("checkpoints/budget*-dense*-input*.checkpoint"):
        path.unlink(missing_ok=True)


def remove_earlier_work(folder: Path, *, with_models: bool) -> None:
    """Only files that a search writes. Its results stay until they are replaced."""
    for path in folder.glob("models/budget*-dense*-input*-epochs*.safetensors") if with_models else []:
        path.unlink(missing_ok=True)
    remove_checkpoints(folder)


def holds_result(folder: Path, run: str | None, selection: Mapping[str, Any]) -> bool:
    """Whether this `run` has finished before. The result of one that it overwrites may still lie there.

    Jobs do not depend on how a winner is chosen, so another way may reuse them. A finished result does.
    """
    path = folder / RESULT
    if not path.exists():
        return False
    remedy = "choose another folder, or delete that file to choose again from the work done so far"
    try:
        earlier = json.loads(path.read_bytes())
        changed = [name for name, value in selection.items() if earlier["selection"][name] != value]
    except (ValueError, KeyError, TypeError) as error:
        raise BytewallError(f"{path}: is damaged; {remedy}") from error
    if changed and earlier.get("run") == run:
        raise BytewallError(f"{path}: holds a search that differs in {', '.join(changed)}; {remedy}")
    return earlier.get("run") == run


def save_result(
    folder: Path, result: SearchResult, run: str | None, selection: Mapping[str, Any], inputs: Sequence[str]
) -> None:
    """The folder may be passed on, so the paths of files start at the `inputs`."""
    roots = {path if os.path.isdir(path) else os.path.dirname(path) for path in map(os.path.abspath, inputs)}
    root = "|".join(re.escape(os.path.join(each, "")) for each in sorted(roots, key=len, reverse=True))

    def shortened(text: str) -> str:
        text = re.sub(rf"(?<!\S)(?:{root})", "", text)
        return os.path.basename(text) if os.path.isabs(text) else _FOLDERS_ABOVE.sub("", text)

    document = {"format_version": FORMAT_VERSION, "run": run, "selection": selection} | to_plain(result)
    document["model"], test = BEST, document["test"]
    test["too_large"] = list(map(shortened, test["too_large"]))
    for problem in *document["skipped"], *test["skipped"]:
        problem |= {name: shortened(problem[name]) for name in ("path", "reason")}
    write_atomically(folder / RESULT, json.dumps(document).encode())
