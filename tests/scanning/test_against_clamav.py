"""Wherever ClamAV finds one harmless file by its hash, `scan` and `serve` find it too."""

import hashlib
import random
import shutil
import subprocess

import pytest

import bytewall
from tests.corpus.containers import CONTAINERS
from tests.corpus.mails import odd_mails
from tests.corpus.packing import WRAPPERS, write
from tests.imitations import make_pe
from tests.scanning.exact import detector_of
from tests.scanning.test_server import ask, streamed

TARGET = make_pe(1, size=7001)


def generated(seed, nestings):
    """Every mail and container, and random nestings of two or three."""
    rng, files = random.Random(seed), odd_mails(TARGET)
    packers = WRAPPERS | CONTAINERS
    files |= {name: pack(TARGET) for name, pack in packers.items()}
    packers |= {
        name: lambda content, name=name: odd_mails(content)[name] for name in list(odd_mails(b""))[::3]
    }
    for _ in range(nestings):
        names, content = rng.choices(list(packers), k=rng.randint(2, 3)), TARGET
        for name in names:
            if name in ("msg", "OLE object") and not 4096 <= len(content) < 60_000:
                break  # the test's own writer of OLE files takes no other sizes
            content = packers[name](content)
        files[" in ".join(names)] = content
    return files


def found_by_clamav(folder):
    signature = write(
        folder.with_name("target.hsb"), f"{hashlib.sha256(TARGET).hexdigest()}:{len(TARGET)}:Target"
    )
    done = subprocess.run(
        ["clamscan", "--no-summary", "-d", signature, folder], capture_output=True, text=True
    )
    return {
        line.rpartition(":")[0]
        for line in done.stdout.splitlines()
        if line.endswith("Target.UNOFFICIAL FOUND")
    }


def missed(files, folder):
    """How many ClamAV finds, and the names of those that `scan` or `serve` misses."""
    paths = {name: str(write(folder / name, content)) for name, content in files.items()}
    expected, detector, names = found_by_clamav(folder), detector_of(TARGET), []
    with bytewall.serve(detector, tcp=0) as server:
        for name in (name for name in files if paths[name] in expected):
            scanned = any(each.verdict == "malicious" for each in bytewall.scan(detector, paths[name]))
            if (
                not scanned
                or ask(server.tcp_address, streamed(files[name])) != "stream: Bytewall.exact FOUND\0"
            ):
                names.append(name)
    return len(expected), names


@pytest.mark.skipif(not shutil.which("clamscan"), reason="needs ClamAV's clamscan")
def test_wherever_clamav_finds_it(tmp_path):
    files = generated(0, 40)
    count, names = missed(files, tmp_path / "files")
    assert count > len(files) / 2 and names == []
