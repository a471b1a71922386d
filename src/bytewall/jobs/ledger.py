"""The durable record of a run's finished jobs, tied to the data and settings that produced them."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from bytewall.errors import BytewallError
from bytewall.outputs.claims import Claim
from bytewall.outputs.locks import locked
from bytewall.progress import log
from bytewall.results import to_plain
from bytewall.storage import StrPath, write_atomically

FORMAT_VERSION = 1
_MANIFEST = "jobs/run.json"
_START_AFRESH = "choose another folder, or pass --overwrite to start afresh"


def stored_fingerprint(folder: StrPath) -> dict[str, Any]:
    """That of the run in `folder`. Empty if there is none, or it is damaged, which a `Ledger` reports."""
    try:
        return dict(json.loads(Path(folder, _MANIFEST).read_bytes())["fingerprint"])
    except (OSError, ValueError, LookupError, TypeError):
        return {}


class Ledger:
    """`FOLDER/jobs/` holds `run.json` and a file per finished job. One process has it open at a time."""

    def __init__(
        self,
        folder: StrPath,
        fingerprint: Mapping[str, Any],
        outputs: Sequence[str],
        overwrite: bool,
        cleanup: ExitStack,
    ) -> None:
        self._folder, self._manifest = Path(folder), Path(folder, _MANIFEST)
        self._fingerprint = to_plain(fingerprint)
        with ExitStack() as lock:
            lock.enter_context(locked(self._manifest))
            if self._manifest.exists() and not overwrite:
                self._check_same_run()
            else:
                self._start_afresh(outputs, overwrite)
            cleanup.push(lock.pop_all())

    def recall(self, keys: Sequence[str]) -> dict[str, Any]:
        """The results of those jobs that have finished."""
        results = {}
        for key in keys:
            path = self._record_path(key)
            try:
                results[key] = json.loads(path.read_bytes())["result"]
            except FileNotFoundError:
                pass
            except (ValueError, KeyError, TypeError):
                log.warning("%s: damaged, so job %s runs again", path, key)
        return results

    def record(self, key: str, result: Any) -> None:
        record = {"format_version": FORMAT_VERSION, "key": key, "result": result}
        write_atomically(self._record_path(key), json.dumps(record).encode())

    def _record_path(self, key: str) -> Path:
        return self._manifest.with_name(f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.job.json")

    def _start_afresh(self, outputs: Sequence[str], overwrite: bool) -> None:
        Claim([], overwrite).check([self._folder / name for name in outputs])
        # Old records go first: a kill in between must not leave them under the new fingerprint.
        for record in self._manifest.parent.glob("*.job.json"):
            record.unlink()
        manifest = {"format_version": FORMAT_VERSION, "fingerprint": self._fingerprint}
        write_atomically(self._manifest, json.dumps(manifest, indent=1).encode())

    def _check_same_run(self) -> None:
        try:
            manifest = json.loads(self._manifest.read_bytes())
            if (version := manifest["format_version"]) != FORMAT_VERSION:
                raise BytewallError(
                    f"{self._manifest}: has format {version}, and this Bytewall reads {FORMAT_VERSION}; "
                    + _START_AFRESH
                )
            earlier = dict(manifest["fingerprint"])
        except (ValueError, KeyError, TypeError) as error:
            raise BytewallError(f"{self._manifest}: is damaged; {_START_AFRESH}") from error
        now = self._fingerprint
        if changed := [name for name in earlier | now if earlier.get(name) != now.get(name)]:
            raise BytewallError(
                f"{self._folder}: holds a run that differs in {', '.join(changed)}; {_START_AFRESH}"
            )
