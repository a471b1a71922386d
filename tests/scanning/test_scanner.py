import gc
import gzip
import json
import queue
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import count, islice

import pytest
from hypothesis import given
from hypothesis import strategies as st

import bytewall
from bytewall import BytewallError, Scanner
from bytewall.scanning import arrivals
from bytewall.training.train import new_detector
from tests.corpus.packing import tarred, write, zipped
from tests.imitations import make_pe
from tests.rules.families import detector_of

GOOD, BAD = make_pe(0), make_pe(1, marker=b"NEEDLE!?")
CONTENTS = [GOOD, BAD, b"", b"words", GOOD[:600], gzip.compress(BAD), GOOD + zipped({"a": BAD, "b": b"text"})]
CONTENTS += [tarred({"a": GOOD, "b": BAD}, "xz"), make_pe(2, size=5 << 20) + BAD]


def rules():
    return detector_of(([b"NEEDLE!?"], 1))


@pytest.fixture(params=["rules", "malconv"])
def detector(request):
    return rules() if request.param == "rules" else new_detector("malconv", 0, "cpu")


def test_bytes_get_the_verdicts_of_their_file_from_any_number_of_threads(detector, tmp_path):
    scanner = Scanner(detector)
    paths = [str(write(tmp_path / str(number), content)) for number, content in enumerate(CONTENTS)]
    expected = [list(bytewall.scan(detector, path)) for path in paths]
    with ThreadPoolExecutor(8) as threads:
        found = list(threads.map(scanner.scan_bytes, CONTENTS * 3, paths * 3))
    for verdicts, wanted in zip(found, expected * 3, strict=True):
        assert [each.score for each in verdicts] == pytest.approx([each.score for each in wanted], abs=1e-4)
        assert [replace(each, score=0) for each in verdicts] == [replace(each, score=0) for each in wanted]


def test_content_that_gave_an_error_is_let_go_at_once(detector):
    scanner, content = Scanner(detector), b"words" * 1000
    gc.disable()
    try:
        holders = sys.getrefcount(content)
        assert scanner.scan_bytes(content)[0].not_pe and sys.getrefcount(content) == holders
    finally:
        gc.enable()


def test_each_input_is_answered_before_the_next_one_comes(detector, tmp_path):
    inputs, path = queue.Queue(), write(tmp_path / "a", GOOD)
    verdicts = Scanner(detector).scan(iter(lambda: inputs.get(timeout=30), None))
    for batch in [path], [BAD], [path, bytearray(GOOD), path]:
        for each in batch:
            inputs.put(each)
        names = [str(path) if each is path else "stream" for each in batch]
        assert [each.path for each in islice(verdicts, len(batch))] == names
    inputs.put(None)
    assert list(verdicts) == []


def test_a_failing_source_loses_no_verdict_and_a_reused_buffer_is_copied():
    def inputs(buffer=bytearray()):  # noqa: B008
        for buffer[:] in BAD, GOOD:
            yield buffer
        raise KeyError("mine")

    verdicts = Scanner(rules()).scan(inputs())
    assert [each.verdict for each in islice(verdicts, 2)] == ["malicious", "benign"]
    with pytest.raises(KeyError, match="mine"):
        next(verdicts)
    with pytest.raises(BytewallError, match="paths and bytes, not int"):
        list(Scanner(rules()).scan([7]))


def test_an_endless_source_is_read_only_a_little_ahead_and_then_left():
    taken, before = count(), set(threading.enumerate())
    runs = arrivals.bursts(bytes(1 << 20) for _ in taken)
    next(next(runs))
    (feeder,) = set(threading.enumerate()) - before
    feeder.join(0.2)
    runs.close()
    feeder.join(30)
    assert not feeder.is_alive() and next(taken) < 40


@pytest.mark.parametrize("listing", ["a b\nç\n", "\ufeffa b\r\n\r\nç", "a b\0ç\0"])
def test_listed_paths(tmp_path, listing):
    assert list(arrivals.listed_paths(write(tmp_path / "list", listing))) == ["a b", "ç"]


@given(st.lists(st.text("ab\n ç", min_size=1).filter(str.strip), min_size=1), st.integers(1, 3000))
def test_a_long_list_is_whole_across_reads(tmp_path_factory, names, times):
    listing = write(tmp_path_factory.mktemp("list") / "list", "\0".join([*names * times, ""]))
    assert list(arrivals.listed_paths(listing)) == names * times


def test_a_missing_list_is_an_error(tmp_path):
    with pytest.raises(BytewallError, match="list: no such file"):
        arrivals.listed_paths(tmp_path / "list")


def test_the_command_answers_while_its_list_is_open(tmp_path):
    rules().save(tmp_path / "model")
    command = [sys.executable, "-m", "bytewall", "scan", tmp_path / "model", "--file-list", "-", "--json"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        watchdog = threading.Timer(60, process.kill)
        watchdog.start()
        for content, verdict in (GOOD, "benign"), (BAD, "malicious"):
            print(write(tmp_path / verdict, content), file=process.stdin, flush=True)
            assert json.loads(process.stdout.readline())["verdict"] == verdict
        # Its reader leaves while the list is still open.
        process.stdout.close()
        print(tmp_path / "benign", file=process.stdin, flush=True)
        assert process.wait() == 1
        watchdog.cancel()
