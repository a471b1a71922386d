import os
import time
from dataclasses import replace

import psutil
import pytest

import bytewall
from bytewall import Scanner
from bytewall.corpus.options import ReadOptions
from bytewall.scanning import readers
from bytewall.scanning.sources import AlreadyRead
from bytewall.training.train import new_detector
from tests.corpus.packing import write
from tests.scanning.test_scanner import BAD, CONTENTS, GOOD, rules

pytestmark = pytest.mark.skipif(os.name != "posix", reason="there are no readers elsewhere")


@pytest.fixture
def folder(tmp_path):
    for number, content in enumerate([*CONTENTS, GOOD + BAD, b"MZ"] * 4):
        write(tmp_path / "files" / f"é {number}", content)
    os.mkfifo(tmp_path / "files" / "pipe")
    return tmp_path / "files"


@pytest.fixture
def started(monkeypatch, folder):
    """Makes a scanner whose readers are at work, and gives their processes too."""

    def start(detector, **options):
        others = set(psutil.Process().children())
        with monkeypatch.context() as patch:
            patch.setattr(readers, "core_count", lambda: 4)
            patch.setattr(readers, "_FEWEST_CORES", 4)
            patch.setattr(readers, "_FILES_BEFORE_STARTING", 1)
            list((scanner := Scanner(detector, **options)).scan(folder / "é 0"))
        deadline = time.monotonic() + 60
        while scanner._readers._idle.qsize() < 2:
            assert time.monotonic() < deadline
            time.sleep(0.02)
        return scanner, set(psutil.Process().children()) - others

    return start


@pytest.mark.parametrize("options", [ReadOptions(), ReadOptions(max_file_mb=1)])
@pytest.mark.parametrize("arch", ["rules", "malconv"])
def test_readers_change_no_verdict(started, folder, monkeypatch, arch, options):
    detector = rules() if arch == "rules" else new_detector(arch, 0, "cpu")
    scanner, _ = started(detector, read_options=options)
    monkeypatch.chdir(folder.parent)  # since they started
    found, wanted = list(scanner.scan("files")), list(bytewall.scan(detector, "files", read_options=options))
    assert [each.score for each in found] == pytest.approx([each.score for each in wanted], abs=1e-4)
    assert [replace(each, score=0) for each in found] == [replace(each, score=0) for each in wanted]
    paths = [f"files/é {number}" for number in (0, 1, 3)]
    assert [type(each) for each in scanner._readers.sources(paths)] == [AlreadyRead] * 3


def test_a_scan_outlives_its_readers(started, folder):
    scanner, processes = started(rules())
    for process in processes:
        process.kill()
    assert list(scanner.scan(folder)) == list(bytewall.scan(rules(), folder))


def test_readers_end_with_their_scanner(started):
    scanner, processes = started(rules())
    del scanner
    assert len(processes) == 2 and not psutil.wait_procs(processes, 10)[1]
