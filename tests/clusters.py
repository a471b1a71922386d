"""A real `dask scheduler` with two `dask worker` processes, all on loopback.

Use it with `from tests.clusters import dask_cluster  # noqa: F401`.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

import bytewall

ROOT = Path(__file__).parents[1]
# Workers must run the Bytewall under test, and not another that is installed.
_MODULE_PATH = os.pathsep.join([str(ROOT), str(Path(bytewall.__file__).parents[1])])
ENVIRONMENT = os.environ | {"PYTHONPATH": _MODULE_PATH, "OMP_NUM_THREADS": "1"}
_ON_LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)


def finished_jobs(folder):
    return sorted(Path(folder).glob("jobs/*.job.json"))


class DaskCluster:
    """`address` is the scheduler's, and `workers` are the worker processes that were alive last."""

    def __init__(self, folder):
        self._folder = folder
        self._started = []
        self.workers = []

    def start(self):
        contact = self._folder / "scheduler.json"
        self.scheduler = self._dask("scheduler", "--port", "0", "--scheduler-file", str(contact))
        wait_until(lambda: contact.exists() and contact.read_text().rstrip().endswith("\n}"))
        self.address = json.loads(contact.read_text())["address"]

    def restore_workers(self):
        """Bring the cluster back to two connected workers."""
        from distributed import Client

        self.workers = [worker for worker in self.workers if worker.poll() is None]
        options = ["--nthreads", "1", "--no-nanny", "--local-directory", str(self._folder)]
        while len(self.workers) < 2:
            self.workers.append(self._dask("worker", self.address, *options))
        with Client(self.address, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=90)

    def kill_worker(self, pid=None):
        """Kill the worker with this process id, or the first one."""
        worker = next(worker for worker in self.workers if pid in (None, worker.pid))
        worker.kill()
        worker.wait()
        self.workers.remove(worker)

    def stop(self):
        for process in reversed(self._started):
            process.kill()
            process.wait()

    def _dask(self, *arguments):
        command = [sys.executable, "-m", "dask", *arguments, *_ON_LOOPBACK]
        with (self._folder / "cluster.log").open("ab") as log:
            self._started.append(subprocess.Popen(command, env=ENVIRONMENT, stdout=log, stderr=log))
        return self._started[-1]


@pytest.fixture(scope="module")
def dask_cluster(tmp_path_factory):
    """One cluster for a test module. A test that kills a worker calls `restore_workers` afterwards."""
    cluster = DaskCluster(tmp_path_factory.mktemp("dask"))
    try:
        cluster.start()
        cluster.restore_workers()
        yield cluster
    finally:
        cluster.stop()
