import asyncio
import json
import os
import ssl
import subprocess
import sys
import textwrap
import time
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

import cloudpickle
import numpy as np
import pytest
from distributed import Security, rpc
from distributed.comm.core import FatalCommClosedError

from bytewall.errors import BytewallError
from bytewall.jobs import clusters
from bytewall.jobs import runner as jobs
from bytewall.jobs.runner import JobRunner
from tests.clusters import ENVIRONMENT, dask_cluster, finished_jobs, wait_until  # noqa: F401

cloudpickle.register_pickle_by_value(sys.modules[__name__])

JOBS = {f"job/{number}": number for number in range(8)}
TABLE = np.arange(2_000_000)  # 16 MB
EXPECTED = {key: [number, 3 * number] for key, number in JOBS.items()}


def triple(table, number):
    return number, int(table[3 * number])


def never(shared, job):
    raise AssertionError("a finished job ran again")


def refuse(shared, job):
    raise BytewallError(f"cannot do {job}")


def triple_slowly(table, number):
    time.sleep(0.15)
    return {"pid": os.getpid(), "copy": id(table), "value": triple(table, number)}


def run_here(folder, function=triple, fingerprint=None, **options):
    with JobRunner(folder, fingerprint or {"data": "a", "rates": (0, 1)}, workers=1, **options) as runner:
        return runner.run(function, JOBS, TABLE)


def test_a_rerun_skips_finished_jobs(tmp_path):
    assert run_here(tmp_path) == run_here(tmp_path, never) == run_here(None) == EXPECTED


def test_other_data_is_refused_until_overwritten(tmp_path):
    run_here(tmp_path)
    other = {"data": "b", "rates": (0, 1)}
    with pytest.raises(BytewallError, match="differs in data;"):
        run_here(tmp_path, fingerprint=other)
    assert set(run_here(tmp_path, lambda *_: "new", other, overwrite=True).values()) == {"new"}


def test_only_a_damaged_record_is_redone(tmp_path):
    run_here(tmp_path)
    finished_jobs(tmp_path)[0].write_text('{"res')
    assert list(run_here(tmp_path, lambda *_: "redone").values()).count("redone") == 1


@pytest.mark.parametrize(("text", "message"), [('{"format_version": 99}', "format 99"), ("[", "damaged")])
def test_an_unreadable_manifest_is_refused(tmp_path, text, message):
    run_here(tmp_path)
    (tmp_path / "jobs/run.json").write_text(text)
    with pytest.raises(BytewallError, match=message):
        run_here(tmp_path)


def test_only_the_same_run_may_replace_its_outputs(tmp_path):
    run_here(tmp_path / "ours", outputs=["report.html"])
    for folder in (tmp_path, tmp_path / "ours"):
        (folder / "report.html").write_text("precious")
    assert run_here(tmp_path / "ours", never, outputs=["report.html"]) == EXPECTED
    with pytest.raises(BytewallError, match="already exists"):
        run_here(tmp_path, outputs=["report.html"])


def test_two_runs_cannot_share_a_folder(tmp_path):
    with JobRunner(tmp_path, {}), pytest.raises(BytewallError, match="another run"):
        JobRunner(tmp_path, {})
    assert [path.name for path in (tmp_path / "jobs").iterdir()] == ["run.json"]


@pytest.mark.parametrize("options", [{"workers": 0}, {"workers": 2, "scheduler": "tcp://127.0.0.1:1"}])
def test_bad_worker_counts(options):
    with pytest.raises(BytewallError, match="--workers"):
        JobRunner(None, {}, **options)


def test_an_absent_scheduler(monkeypatch):
    import socket

    monkeypatch.setattr(clusters, "_CONNECT_SECONDS", 0.2)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        runner = JobRunner(None, {}, scheduler=f"tcp://127.0.0.1:{deaf.getsockname()[1]}")
        with runner, pytest.raises(BytewallError, match="cannot connect"):
            runner.run(triple, JOBS, TABLE)


def test_a_scheduler_runs_batches_on_one_copy_of_the_shared_input(dask_cluster, tmp_path):  # noqa: F811
    with JobRunner(tmp_path, {}, scheduler=dask_cluster.address) as runner:
        first = runner.run(triple_slowly, JOBS, TABLE)
        second = runner.run(triple_slowly, {"a": 1, "b": 2, "c": 3}, TABLE)
        with pytest.raises(BytewallError, match="cannot do this"):
            runner.run(refuse, {"bad": "this"})
    assert {key: result["value"] for key, result in first.items()} == EXPECTED
    assert len({(result["pid"], result["copy"]) for result in (first | second).values()}) == 2
    assert len(finished_jobs(tmp_path)) == len(JOBS) + 3


def test_the_shared_input_outlives_every_worker_that_held_it(dask_cluster):  # noqa: F811
    results = {}
    with JobRunner(None, {}, scheduler=dask_cluster.address) as runner:
        for key, result in runner.stream(triple_slowly, JOBS, TABLE):
            if not results:
                dask_cluster.kill_worker()
                dask_cluster.kill_worker()
                dask_cluster.restore_workers()
            results[key] = result
    assert {key: result["value"] for key, result in results.items()} == EXPECTED
    assert {result["pid"] for result in results.values()} & {worker.pid for worker in dask_cluster.workers}


def write_script(folder, body):
    script = folder / "script.py"
    script.write_text("from bytewall.jobs.runner import JobRunner\n" + textwrap.dedent(body))
    return [sys.executable, str(script)]


def test_a_killed_client_resumes(dask_cluster, tmp_path):  # noqa: F811
    command = write_script(
        tmp_path,
        f"""
        import time
        def job(_, number):
            time.sleep(0.3)
            return "first client"
        with JobRunner({str(tmp_path)!r}, {{}}, scheduler={dask_cluster.address!r}) as runner:
            runner.run(job, {JOBS})
        """,
    )
    with subprocess.Popen(command, env=ENVIRONMENT) as client:
        wait_until(lambda: finished_jobs(tmp_path))
        client.kill()
    recorded = {json.loads(path.read_text())["key"] for path in finished_jobs(tmp_path)}
    assert len(recorded) < len(JOBS)
    with JobRunner(tmp_path, {}, scheduler=dask_cluster.address) as runner:
        assert runner.run(triple, JOBS, TABLE) == EXPECTED | dict.fromkeys(recorded, "first client")


def test_a_script_without_a_main_guard_gets_a_loopback_cluster_that_heals(tmp_path):
    command = write_script(
        tmp_path,
        """
        import os, pathlib, psutil
        print("started")
        def job(marker, number):
            if number == 3 and not marker.exists():
                marker.touch()
                os._exit(1)
            return number * int(os.environ["OMP_NUM_THREADS"])
        with JobRunner(None, {}, workers=2) as runner:
            print(sum(runner.run(job, {str(n): n for n in range(6)}, pathlib.Path("crashed")).values()))
            family = [psutil.Process(), *psutil.Process().children()]
            print({c.laddr.ip for p in family for c in p.net_connections() if c.status == "LISTEN"})
        print(psutil.Process().children())
        """,
    )
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert done.stdout.splitlines() == ["started", "15", "{'127.0.0.1'}", "[]"], done.stderr
    assert Path(tmp_path / "crashed").exists()
    assert "Traceback" not in done.stderr


def test_the_local_cluster_answers_only_to_its_own_key():
    async def ask(address, **arguments):
        async with rpc(address, connection_args=arguments, timeout=0.5) as peer:
            return (await peer.identity())["type"]

    with JobRunner(None, {}, workers=2) as runner:
        client = runner._cluster.client
        client.wait_for_workers(2, timeout=90)
        scheduler = client.scheduler_info()
        worker = next(iter(scheduler["workers"]))
        own = client.security.get_connection_args("client")
        keyless, other = ssl.create_default_context(), Security.temporary().get_connection_args("client")
        for context in keyless, other["ssl_context"]:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        for address, kind in (scheduler["address"], "Scheduler"), (worker, "Worker"):
            assert asyncio.run(ask(address, **own)) == kind
            plain = address.replace("tls:", "tcp:")
            for target, arguments in (plain, {}), (address, {"ssl_context": keyless}), (address, other):
                with pytest.raises((OSError, FatalCommClosedError)):
                    asyncio.run(ask(target, **arguments))
        for node in scheduler, scheduler["workers"][worker]:
            with closing(HTTPConnection("127.0.0.1", node["services"]["dashboard"])) as web:
                web.request("GET", "/health")
                assert web.getresponse().status == 404


def gpu_in_use(_, number):
    time.sleep(0.1)
    return os.environ["CUDA_VISIBLE_DEVICES"]


def test_each_local_worker_gets_its_own_gpu(monkeypatch):
    monkeypatch.setattr(jobs, "_visible_gpus", lambda: ["3", "5"])
    with JobRunner(None, {}, device="cuda") as runner:
        runner._cluster.client.wait_for_workers(2, timeout=90)
        assert set(runner.run(gpu_in_use, JOBS).values()) == {"3", "5"}
