"""The files that a search keeps in its folder."""

import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from bytewall.errors import BytewallError
from bytewall.outputs.reports import REPORT_NAME
from bytewall.results import to_plain
from bytewall.search.results import SearchResult
from bytewall.storage import write_atomically

FORMAT_VERSION = 3  # 2 has no certified shares; 1 also has absolute paths, and does not name its run
BEST, PREDICTOR, RESULT = "best.safetensors", "predictor.json", "search.json"
RESULTS = (RESULT, BEST, PREDICTOR)
OUTPUTS = (*RESULTS, REPORT_NAME)
_FOLDERS_ABOVE = re.compile(r"(?<!\S)(?:[A-Za-z]:)?[/\\]\S*[/\\]")


def model_path(folder: Path, name: str) -> Path:
    return folder / "models" / f"{name}.safetensors"


def checkpoint_path(folder: Path, name: str) -> Path:
    """The models of one training run share it."""
    run = re.sub(r"-epochs\d+$", "", name)
    return folder / "checkpoints" / f"{run}.checkpoint"


def remove_work(folder: Path, names: Iterable[str], *, with_models: bool) -> None:
    """The checkpoints of the models so named, and nothing else that lies in the folder."""
    ours: set[Path] = set()
    for name in names:
        model = model_path(folder, name)
        ours |= {checkpoint_path(folder, name), Path(f"{model}.checkpoint"), *[model] * with_models}
    # The names may come from a stored file, so they choose among the folder's files and lead nowhere else.
    for path in ours.intersection([*folder.glob("models/*"), *folder.glob("checkpoints/*")]):
        path.unlink(missing_ok=True)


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
