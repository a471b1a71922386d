"""The program as a shell sees it: exit codes, streams and arguments."""

import os
import shutil
import subprocess
import sys
from importlib.metadata import version
from types import SimpleNamespace

import pytest
import typer.core

from bytewall.cli import main, wildcards
from tests.corpus.packing import write

needs_full_device = pytest.mark.skipif(not os.path.exists("/dev/full"), reason="there is no /dev/full")


def shell(*arguments, redirection="", **environment):
    command = ["sh", "-c", f'"$@" {redirection}', "sh", sys.executable, "-m", "bytewall", *arguments]
    return subprocess.run(command, capture_output=True, env=os.environ | environment)


@needs_full_device
@pytest.mark.parametrize(
    ("file", "redirection", "code"),
    [("benign", "2>/dev/full", 0), ("benign", ">/dev/full 2>&1", 2), ("malicious", ">/dev/full 2>&1", 1)],
)
def test_only_a_detection_exits_with_1_when_output_fails(trained, file, redirection, code):
    assert shell("scan", trained.model, getattr(trained, file), redirection=redirection).returncode == code


@needs_full_device
@pytest.mark.parametrize(
    "arguments", [["scan", "--help"], ["scan", "--no-such-option"], ["scan", "absent", "x"]]
)
def test_failures_outside_a_command_exit_with_2(arguments):
    assert shell(*arguments, redirection=">/dev/full 2>&1").returncode == 2


def test_help_into_a_closed_pipe_exits_with_2():
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer) as closed:
        assert subprocess.run([sys.executable, "-m", "bytewall", "--help"], stdout=closed).returncode == 2


def test_progress_stays_out_of_the_results_when_stderr_is_closed():
    done = shell("scan", "absent", "x", redirection="2>&-")
    assert (done.returncode, done.stdout) == (2, b"")


def test_a_broken_installation_exits_with_2(tmp_path):
    write(tmp_path / "typer.py", "raise ImportError('half installed')")
    done = shell("scan", "--help", PYTHONPATH=os.pathsep.join([str(tmp_path), *sys.path]))
    assert (done.returncode, b"half installed" in done.stderr) == (2, True)


def test_every_file_gets_its_line_in_a_narrow_encoding(trained, tmp_path):
    for name in "a é", "ж", "ю":
        shutil.copy(trained.benign, tmp_path / name)
    done = shell("scan", trained.model, tmp_path, PYTHONIOENCODING="cp1252")
    names = [os.path.basename(line.partition(b": benign")[0]) for line in done.stdout.splitlines()]
    assert (done.returncode, names) == (0, [b"a \xe9", rb"\u0436", rb"\u044e"])


def test_version(cli):
    result = cli("--version")
    assert (result.exit_code, result.stdout) == (0, f"bytewall {version('bytewall')}\n")


def test_on_windows_wildcards_stand_for_paths_and_never_for_labels(
    cli, trained, tmp_path, monkeypatch, capsys
):
    for folder, file in ("one/benign", trained.benign), ("two/zbot", trained.malicious):
        write(tmp_path / folder / "x", file.read_bytes())
    monkeypatch.chdir(tmp_path)
    expected = cli("inspect", "one", "two", "--malicious-labels", "*", "--json")
    monkeypatch.setattr(typer.core, "os", SimpleNamespace(**vars(os) | {"name": "nt"}))
    monkeypatch.setattr(wildcards, "SHELL_EXPANDS", False)
    monkeypatch.setattr(sys, "argv", ["bytewall", "inspect", "*", "--malicious-labels", "*", "--json"])
    with pytest.raises(SystemExit) as stop:
        main.main()
    assert (stop.value.code, expected.exit_code, capsys.readouterr().out) == (0, 0, expected.stdout)
