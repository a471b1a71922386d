"""The files that a search keeps in its folder."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from bytewall.errors import BytewallError
from bytewall.results import to_plain
from bytewall.search.grid import Run, run_name
from bytewall.search.results import Candidate, SearchResult
from bytewall.storage import write_atomically

FORMAT_VERSION = 1
BEST, PREDICTOR, RESULT = "best.safetensors", "predictor.json", "search.json"
OUTPUTS = (RESULT, BEST, PREDICTOR, "report.html")


def model_path(folder: Path, candidate: Candidate) -> Path:
    return folder / "models" / f"{candidate.name}.safetensors"


def checkpoint_path(folder: Path, run: Run) -> Path:
    return folder / "checkpoints" / f"{run_name(run)}.checkpoint"


def remove_checkpoints(folder: Path) -> None:
    for path in folder.glob("checkpoints/budget*-dense*-input*.checkpoint"):
        path.unlink(missing_ok=True)


def remove_earlier_search(folder: Path, *, with_models: bool) -> None:
    """Only files that a search writes."""
    models = folder.glob("models/budget*-dense*-input*-epochs*.safetensors") if with_models else []
    for path in [*(folder / name for name in OUTPUTS), *models]:
        path.unlink(missing_ok=True)
    remove_checkpoints(folder)


def require_same_selection(folder: Path, selection: Mapping[str, Any]) -> None:
    """Jobs do not depend on how a winner is chosen, so another way may reuse them. A finished result does."""
    path = folder / RESULT
    if not path.exists():
        return
    remedy = "choose another folder, or delete that file to choose again from the work done so far"
    try:
        earlier = json.loads(path.read_bytes())["selection"]
        changed = [name for name, value in selection.items() if earlier[name] != value]
    except (ValueError, KeyError, TypeError) as error:
        raise BytewallError(f"{path}: is damaged; {remedy}") from error
    if changed:
        raise BytewallError(f"{path}: holds a search that differs in {', '.join(changed)}; {remedy}")


def save_result(folder: Path, result: SearchResult, selection: Mapping[str, Any]) -> None:
    document = {"format_version": FORMAT_VERSION, "selection": selection} | to_plain(result)
    write_atomically(folder / RESULT, json.dumps(document).encode())
