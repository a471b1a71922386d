"""A search on a real scheduler with two workers gives the local result, whatever is killed."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import torch

import bytewall
from bytewall.results import to_plain
from tests.clusters import ENVIRONMENT, dask_cluster, finished_jobs, wait_until  # noqa: F401


def without_times(value):
    if isinstance(value, dict):
        return {
            key: without_times(each) for key, each in value.items() if not key.endswith(("seconds", "model"))
        }
    return [without_times(each) for each in value] if isinstance(value, list) else value


def assert_same_as_local(result, small):
    assert without_times(to_plain(result)) == without_times(to_plain(small.result))
    found, local = (bytewall.load(each.model).scorer.state_dict() for each in (result, small.result))
    assert all(torch.equal(found[name], local[name]) for name in local)


def test_a_killed_client_resumes(small, dask_cluster, tmp_path):  # noqa: F811
    command = [
        sys.executable,
        "-m",
        "bytewall",
        *small.command(tmp_path),
        "--scheduler",
        dask_cluster.address,
    ]
    with subprocess.Popen(command, env=ENVIRONMENT) as client:
        wait_until(lambda: len(finished_jobs(tmp_path)) >= 3, seconds=240)
        client.kill()
    stamps = {path: path.stat().st_mtime_ns for path in finished_jobs(tmp_path)}
    assert len(stamps) < len(finished_jobs(small.out))
    assert_same_as_local(small.run(tmp_path, scheduler=dask_cluster.address), small)
    assert stamps == {path: path.stat().st_mtime_ns for path in stamps}


def test_a_killed_worker_changes_nothing(small, dask_cluster, tmp_path):  # noqa: F811
    def kill_early():
        wait_until(lambda: finished_jobs(tmp_path), seconds=240)
        dask_cluster.kill_worker()
        return len(finished_jobs(tmp_path))

    with ThreadPoolExecutor(1) as background:
        finished_at_kill = background.submit(kill_early)
        result = small.run(tmp_path, scheduler=dask_cluster.address)
    dask_cluster.restore_workers()
    assert finished_at_kill.result() < len(finished_jobs(tmp_path))
    assert_same_as_local(result, small)
