import errno
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

from bytewall import BytewallError, ReadOptions
from bytewall.outputs.claims import claim_file, claim_folder
from bytewall.outputs.locks import locked
from bytewall.storage import write_atomically

OLD = {"index": "old", "parts/a": "old", "parts/stale": "old", "parts/mine": "mine"}
NEW = {"index": "new", "parts/a": "new", "more/b": "new"}
MOVES = 7  # the plan, three files out and three in


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_text() for path in files}


def fill(folder, files):
    for name, text in files.items():
        write_atomically(folder / name, text.encode())


def replace_old(folder):
    with claim_folder(folder, ["index"], overwrite=True) as claim, claim.replacing(["parts/stale"]) as stage:
        fill(stage, NEW)


@pytest.mark.parametrize("name", ["model", "ж" * 127])
def test_a_second_claim_is_refused_by_any_spelling_and_nothing_is_left(tmp_path, name):
    (tmp_path / "link").symlink_to(tmp_path / "new")
    with claim_file(tmp_path / "new" / name, overwrite=False):
        with (
            pytest.raises(BytewallError, match="another run"),
            claim_file(tmp_path / "link" / name, overwrite=True),
        ):
            pass
        with (
            pytest.raises(BytewallError, match="another run"),
            claim_folder(tmp_path / "new", [name], overwrite=True),
        ):
            pass
    assert os.listdir(tmp_path) == ["link"]


def test_a_lock_has_one_holder_although_its_file_comes_and_goes(tmp_path):
    holders, seen = [], []

    def contend(number):
        for _ in range(200):
            with suppress(BytewallError), locked(tmp_path / "out"):
                holders.append(number)
                os.listdir(tmp_path)
                seen.append(len(holders))
                holders.remove(number)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(contend, range(4)))
    assert set(seen) == {1}


@pytest.mark.parametrize("link", [Path.symlink_to, Path.hardlink_to])
def test_an_input_is_refused_through_links_folders_and_archives(tmp_path, link):
    held, out = tmp_path / "data" / "deep" / "labels.csv", tmp_path / "out"
    write_atomically(held, b"path,label")
    link(out, held)
    data = tmp_path / "data"
    for given in held, [[None, data]], f"benign={data}", ReadOptions(samples=data), f"{held}!member":
        for target in held, out:
            with (
                pytest.raises(BytewallError, match="is an input"),
                claim_file(target, overwrite=True, inputs=[given]),
            ):
                pass


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK])
def test_a_file_system_without_locks_can_still_be_written_to(tmp_path, monkeypatch, caplog, code):
    def unsupported(*arguments):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", unsupported)
    with claim_file(tmp_path / "out", overwrite=False):
        write_atomically(tmp_path / "out", b"result")
    assert contents(tmp_path) == {"out": "result"} and "has no locks" in caplog.text


def test_a_device_is_never_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(BytewallError, match="pipe or socket"), claim_file(tmp_path / "pipe", overwrite=True):
        pass


def test_a_folder_loses_its_stale_files_and_keeps_the_users(tmp_path):
    fill(tmp_path, OLD)
    replace_old(tmp_path)
    assert contents(tmp_path) == NEW | {"parts/mine": "mine"}


@pytest.mark.parametrize("failing", range(len(NEW) + MOVES))
def test_an_error_at_any_step_leaves_the_earlier_result(tmp_path, monkeypatch, failing):
    fill(tmp_path, OLD)
    steps, replace = iter(range(100)), os.replace

    def fill_up(*paths):
        if next(steps) == failing:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        replace(*paths)

    monkeypatch.setattr(os, "replace", fill_up)
    with pytest.raises(BytewallError, match="No space left"):
        replace_old(tmp_path)
    assert contents(tmp_path) == OLD
    assert sorted(os.listdir(tmp_path)) == ["index", "parts"]


@pytest.mark.parametrize("fatal", [0, 5, 9])
def test_the_next_claim_undoes_what_a_killed_run_began(tmp_path, fatal):
    fill(tmp_path, OLD)
    script = f"""
import os, pathlib
from tests.outputs.test_claims import replace_old
steps, replace = iter(range(100)), os.replace
os.replace = lambda *paths: os._exit(9) if next(steps) == {fatal} else replace(*paths)
replace_old(pathlib.Path({str(tmp_path)!r}))
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[2]).returncode == 9
    with claim_folder(tmp_path, ["index"], overwrite=True):
        pass
    assert contents(tmp_path) == OLD
