"""The server's latency and rate beside `scan`'s, on files of about 200 KB. The clients share its cores.

`--soak` instead sends 100,000 requests, some of them broken, slow or oversized, and watches its memory.
`--logging` measures what `--log` and `--metrics` cost.
`--clamd PROGRAM` compares it with clamd on containers.
"""

import argparse
import os
import random
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import psutil
from footprint import BYTEWALL
from pages import publish

import bytewall
from bytewall.standin.families import family_labels

CLIENTS, CHUNK = 32, 8188  # the chunk is clamdscan's
SIZES = range(150_000, 250_000)
IDLE_SECONDS, SOAK_REQUESTS, SOAK_STEP = 2, 100_000, 20_000


@contextmanager
def serving(model, place, *options):
    command = list(map(str, [*BYTEWALL, "serve", model, "--socket", place, *options]))
    with place.with_name("log").open("w") as log, subprocess.Popen(command, stderr=log) as server:
        try:
            while "listening" not in Path(log.name).read_text() and server.poll() is None:
                time.sleep(0.05)
            yield psutil.Process(server.pid)
        finally:
            server.terminate()


def streamed(content):
    chunks = [content[at : at + CHUNK] for at in range(0, len(content), CHUNK)]
    return b"zINSTREAM\0" + b"".join(len(chunk).to_bytes(4) + chunk for chunk in [*chunks, b""])


def ask(place, request, *, descriptor=None, pause=0, leave=False):
    """On a connection of its own, as clamdscan and mail filters do."""
    with socket.socket(socket.AF_UNIX) as client:
        client.connect(str(place))
        if pause:
            client.sendall(request[:1000])
            time.sleep(pause)
        client.sendall(request[1000:] if pause else request)
        if descriptor is not None:
            socket.send_fds(client, [b"\0"], [descriptor])
        return b"" if leave else client.recv(4096)


class Files:
    """Each with the end of the reply that `scan` implies."""

    def __init__(self, model, folder):
        self.paths = sorted(path for path in folder.iterdir() if path.stat().st_size in SIZES)
        self.requests = [streamed(path.read_bytes()) for path in self.paths]
        self.descriptors = [os.open(path, os.O_RDONLY) for path in self.paths]
        self.mean_bytes = np.mean([path.stat().st_size for path in self.paths])
        self.endings = [
            f": Bytewall.{each.rule} FOUND\0".encode() if each.rule else b": OK\0"
            for each in bytewall.scan(model, self.paths)
        ]

    def numbers(self, count):
        return list(islice(cycle(range(len(self.paths))), count))

    def stream(self, place, number, **options):
        return ask(place, self.requests[number], **options).endswith(self.endings[number])

    def pass_open(self, place, number):
        return ask(place, b"zFILDES\0", descriptor=self.descriptors[number]).endswith(self.endings[number])


def on_clients(work, items):
    with ThreadPoolExecutor(CLIENTS) as clients:
        shares = clients.map(lambda first: list(map(work, items[first::CLIENTS])), range(CLIENTS))
        return [result for share in shares for result in share]


def seconds(work):
    started = time.perf_counter()
    assert work(), "a verdict differs from scan's"
    return time.perf_counter() - started


def speed(model, files, place):
    numbers, detector = files.numbers(6000), bytewall.load(model)
    paths, megabytes = [files.paths[number] for number in numbers], len(numbers) * files.mean_bytes / 1e6
    listing = place.with_name("list")
    listing.write_text("\n".join(map(str, paths)))
    print(f"{len(files.paths)} files of {files.mean_bytes / 1000:.0f} KB on average")
    with serving(model, place):
        ways = {
            "`serve`, streams": partial(files.stream, place),
            "`serve`, open files": partial(files.pass_open, place),
        }
        jobs = {"`bytewall.scan`": lambda: list(bytewall.scan(detector, paths))}
        jobs["`Scanner.scan`, as paths arrive"] = lambda: list(bytewall.Scanner(detector).scan(iter(paths)))
        jobs |= {name: lambda way=way: all(on_clients(way, numbers)) for name, way in ways.items()}
        rounds = [{name: seconds(job) for name, job in jobs.items()} for _ in range(5)]
        rates = {name: megabytes / np.median([each[name] for each in rounds]) for name in jobs}
        rows = {
            name: {"MB/s": f"{rate:,.0f}", "Of `scan`'s rate": f"{rate / rates['`bytewall.scan`']:.2f}"}
            for name, rate in rates.items()
        }
        for name, way in ways.items():
            median, tail = np.percentile([1000 * seconds(partial(way, each)) for each in numbers], [50, 99])
            rows[name] |= {"One client, median": f"{median:.2f} ms", "99th percentile": f"{tail:.2f} ms"}
    publish("serve-speed", rows)


def soak(model, files, place):
    oversized = streamed(bytes((1 << 20) + 1))
    kinds = {  # each with its weight, and whether the reply was right
        "stream": (800, partial(files.stream, place)),
        "open file": (100, partial(files.pass_open, place)),
        "no PE": (20, lambda n: ask(place, streamed(b"words %d" % n)) == b"stream: OK\0"),
        "cut short": (
            20,
            lambda n: ask(place, streamed(files.paths[n].read_bytes()[:200])) == b"stream: OK\0",
        ),
        "garbage": (
            20,
            lambda n: ask(place, b"z%s\0" % random.Random(n).randbytes(40)) == b"UNKNOWN COMMAND\0",
        ),
        "abandoned": (20, lambda n: not ask(place, files.requests[n][: 1000 * n + 1][:-1], leave=True)),
        "oversized": (10, lambda n: ask(place, oversized) == b"INSTREAM size limit exceeded. ERROR\0"),
        "slow": (8, partial(files.stream, place, pause=0.1)),
        "stalled": (1, lambda n: b"TIMED OUT" in ask(place, files.requests[n][:-9])),
        "reload": (0.2, lambda n: ask(place, b"zRELOAD\0") == b"RELOADING\0"),
    }
    drawn = random.Random(0).choices(list(kinds), [weight for weight, _ in kinds.values()], k=SOAK_REQUESTS)
    jobs, rows, wrong = list(zip(drawn, files.numbers(SOAK_REQUESTS), strict=True)), {}, 0
    with serving(model, place, "--max-stream-mb", 1, "--idle-seconds", IDLE_SECONDS) as server:
        for first in range(0, SOAK_REQUESTS, SOAK_STEP):
            wrong += on_clients(lambda job: kinds[job[0]][1](job[1]), jobs[first : first + SOAK_STEP]).count(
                False
            )
            rows[f"after {first + SOAK_STEP:,} requests"] = {
                "Memory": f"{server.memory_info().rss / 1e6:.0f} MB",
                "Open descriptors": server.num_fds(),
                "Wrong replies": wrong,
            }
    print(dict(Counter(drawn)))
    publish("serve-soak", rows)


def cpu_seconds(server):
    """With its readers, whether they still run or not."""
    return sum(sum(each.cpu_times()[:4]) for each in [server, *server.children(recursive=True)])


def cpu_for(server, place, requests):
    before = cpu_seconds(server)
    for request in requests:
        ask(place, request)
    return cpu_seconds(server) - before


def logging_cost(model, files, place):
    """The two servers take turns, so that other load on the machine falls on both."""
    other = place.parent / "other" / "socket"
    other.parent.mkdir()
    clean, alerts = (
        [
            each
            for each, end in zip(files.requests, files.endings, strict=True)
            if (b"FOUND" in end) == flagged
        ]
        for flagged in (False, True)
    )
    rows = {}
    with (
        serving(model, place) as plain,
        serving(model, other, "--log", other.with_name("alerts"), "--metrics", 0) as logged,
    ):
        for percent in 1, 10, 100:
            requests = [*islice(cycle(alerts), 5 * percent), *islice(cycle(clean), 500 - 5 * percent)]
            rounds = [(cpu_for(plain, place, requests), cpu_for(logged, other, requests)) for _ in range(31)]
            without, with_them = np.sum(rounds[1:], 0) / (30 * len(requests))
            rows[f"{percent}% of files are alerts"] = {
                "CPU time a file": f"{1000 * without:.3f} ms",
                "With the log and metrics": f"{1000 * with_them:.3f} ms",
                "Cost": f"{with_them / without - 1:+.1%}",
            }
    publish("serve-logging", rows)


def against_clamd(program, model, files, place):
    """Every file is clean, so both read all of it. clamd has only one signature to match."""
    sys.path.insert(0, str(Path(__file__).parent.parent))
    from tests.corpus.containers import CONTAINERS, mail
    from tests.corpus.packing import tarred, zipped

    clean = [path.read_bytes() for path, end in zip(files.paths, files.endings, strict=True) if b"OK" in end][
        :10
    ]
    kinds = {
        "mail": mail,
        "mail with a zip": lambda content: mail(zipped({"a": content})),
        "mail with a document": lambda content: mail(
            zipped({f"{n}.xml": content[n::200].hex() for n in range(17)})
        ),
        "tar.gz": lambda content: tarred({"a": content}, "gz"),
    } | {name: CONTAINERS[name] for name in ("PDF", "7z", "RAR 5", "ISO", "MSI")}
    other, settings = place.with_name("clamd"), place.with_name("clamd.conf")
    place.with_name("one.ndb").write_text(f"One:0:*:{random.Random(0).randbytes(16).hex()}\n")
    settings.write_text(
        f"DatabaseDirectory {place.parent}\nLocalSocket {other}\nForeground yes\nDisableCache yes\n"
    )
    times = {}
    with (
        serving(model, place) as ours,
        subprocess.Popen([program, "-c", settings], stdout=subprocess.DEVNULL) as theirs,
    ):
        try:
            while not other.exists() and theirs.poll() is None:
                time.sleep(0.05)
            for name, pack in kinds.items():
                requests = [streamed(pack(content)) for content in clean]
                assert {ask(at, each) for each in requests for at in (place, other)} == {b"stream: OK\0"}
                servers = (ours, place), (psutil.Process(theirs.pid), other)
                times[name] = [cpu_for(*server, requests * 20) / (20 * len(requests)) for server in servers]
        finally:
            theirs.terminate()
    times["all of these equally"] = np.mean(list(times.values()), 0)
    publish(
        "serve-clamd",
        {
            name: {"`serve`": f"{1000 * a:.1f} ms", "`clamd`": f"{1000 * b:.1f} ms"}
            for name, (a, b) in times.items()
        },
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--soak", action="store_true")
    parser.add_argument("--logging", action="store_true")
    parser.add_argument("--clamd", metavar="PROGRAM")
    parser.add_argument("--model", type=Path, help="one that is trained already, in place of the draw a's")
    options, labels = parser.parse_args(), family_labels("a")
    with tempfile.TemporaryDirectory() as folder:
        model = options.model or bytewall.train(labels, Path(folder, "model")).model
        measure = soak if options.soak else logging_cost if options.logging else speed
        measure = partial(against_clamd, options.clamd) if options.clamd else measure
        measure(model, Files(model, labels.parent / "pe"), Path(folder, "socket"))


if __name__ == "__main__":
    main()
