"""The Dask cluster behind a run: one on this machine's loopback, or the user's own."""

import logging
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import dask
from distributed import Client, LocalCluster, Security

from bytewall.errors import BytewallError
from bytewall.progress import log

_LOOPBACK = "127.0.0.1"
_CONNECT_SECONDS = 15
_RESTARTS_PER_WORKER = 8
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS")


class RemoteCluster:
    """A scheduler that somebody else runs."""

    def __init__(self, address: str, cleanup: ExitStack) -> None:
        try:
            self.client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise BytewallError(f"--scheduler {address}: cannot connect to a Dask scheduler") from error
        cleanup.enter_context(self.client)
        if not self.client.nthreads():
            log.warning("%s has no workers yet; waiting for some", address)

    def replace_dead_workers(self) -> None:
        """That is left to its owner."""


class LoopbackCluster:
    """A scheduler in this process and single-threaded workers, which take turns at the given GPUs.

    Workers are `dask worker` commands, because multiprocessing would run the user's script again in each.
    Dask runs what it is sent, and other users share the loopback, so every connection needs this run's key.
    """

    def __init__(self, workers: int, gpus: list[str], cleanup: ExitStack) -> None:
        self._scratch = Path(cleanup.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        security = Security.temporary()
        self._key = self._scratch / "key.pem"  # a temporary folder is open to its owner only
        self._key.write_text(security.tls_worker_key + security.tls_worker_cert)
        with dask.config.set({"distributed.scheduler.http.routes": []}):  # its web pages ask for no key
            cluster = LocalCluster(
                n_workers=0,
                host=_LOOPBACK,
                protocol="tls",
                security=security,
                silence_logs=logging.CRITICAL,
                dashboard_address=f"{_LOOPBACK}:0",
                # A long fit may hold the GIL, which silences its worker's heartbeat.
                scheduler_kwargs={"dashboard": False, "worker_ttl": "30 days"},
            )
        self._address = cleanup.enter_context(cluster).scheduler_address
        self._gpus = gpus
        self._restarts_left = _RESTARTS_PER_WORKER * workers
        self._processes: list[subprocess.Popen[bytes]] = []
        cleanup.callback(self._stop_workers)
        self._processes.extend(map(self._start_worker, range(workers)))
        self.client = cleanup.enter_context(Client(cluster, set_as_default=False))

    def replace_dead_workers(self) -> None:
        for number, process in enumerate(self._processes):
            if process.poll() is None:
                continue
            if not self._restarts_left:
                last_words = self._log_path(number).read_text(errors="replace")[-300:].strip()
                raise BytewallError(f"workers keep dying; try fewer --workers. The last said: {last_words}")
            self._restarts_left -= 1
            log.warning("a worker died (status %d) and is replaced", process.returncode)
            self._processes[number] = self._start_worker(number)

    def _log_path(self, number: int) -> Path:
        return self._scratch / f"worker-{number}.log"

    def _start_worker(self, number: int) -> subprocess.Popen[bytes]:
        environment = os.environ | dict.fromkeys(_THREAD_VARIABLES, "1")
        environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
        environment["DASK_DISTRIBUTED__WORKER__HTTP__ROUTES"] = "[]"
        if self._gpus:
            environment["CUDA_VISIBLE_DEVICES"] = self._gpus[number % len(self._gpus)]
        # -P: the current folder may hold samples, and must not be searched for modules.
        command = [sys.executable, "-P", "-m", "distributed.cli.dask_worker", self._address]
        command += ["--host", _LOOPBACK, "--no-dashboard", "--dashboard-address", f"{_LOOPBACK}:0"]
        command += ["--nthreads", "1", "--no-nanny", "--memory-limit", "0", "--death-timeout", "60"]
        command += ["--local-directory", str(self._scratch), "--protocol", "tls"]
        command += [f"--tls-{part}={self._key}" for part in ("ca-file", "cert", "key")]
        with self._log_path(number).open("wb") as output:
            return subprocess.Popen(
                command, env=environment, stdin=subprocess.DEVNULL, stdout=output, stderr=output
            )

    def _stop_workers(self) -> None:
        for process in self._processes:
            process.kill()
            process.wait()
