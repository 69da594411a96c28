"""Real Dask processes on the loopback address, and the toy searches that they import."""

import os
import subprocess
import sys
import time
from pathlib import Path

import dask
import pytest
from distributed import Client, LocalCluster

TEST_DIRECTORY = str(Path(__file__).parent)
sys.path.append(TEST_DIRECTORY)  # for toy_searches, here and in the workers of a LocalCluster


@pytest.fixture(scope="session")
def wait_until():
    """Waits for a condition."""

    def wait(condition, timeout_seconds=120):
        deadline = time.monotonic() + timeout_seconds
        while not condition():
            assert time.monotonic() < deadline, f"condition not met within {timeout_seconds} s"
            time.sleep(0.02)

    return wait


@pytest.fixture(scope="session")
def is_cluster_empty():
    """Whether a client's scheduler and workers hold no task and no data."""
    return lambda client: (
        not client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))
        and not any(client.run(lambda dask_worker: len(dask_worker.state.tasks) + len(dask_worker.data)).values())
    )


@pytest.fixture(scope="session")
def create_local_cluster(tmp_path_factory):
    """Makes a LocalCluster."""

    def create_cluster(**options):
        directory = str(tmp_path_factory.mktemp("dask"))
        options = {"threads_per_worker": 1, "local_directory": directory, "protocol": "tcp"} | options
        return LocalCluster(
            host="127.0.0.1", dashboard_address="127.0.0.1:0", scheduler_kwargs={"dashboard": False}, **options
        )

    return create_cluster


@pytest.fixture(scope="session")
def client(create_local_cluster):
    """A client with two worker processes, which restart whenever they are killed."""
    long_timeout = dask.config.set({"distributed.deploy.lost-worker-timeout": "1h"})
    with long_timeout, create_local_cluster(n_workers=2) as cluster, Client(cluster, set_as_default=False) as client:
        yield client


@pytest.fixture
def launch_python(tmp_path):
    """Starts `python` with `arguments`, and kills it after the test. `path` is prepended to its import path."""
    processes = []

    def start_process(*arguments, path=TEST_DIRECTORY):
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join([str(path), os.environ.get("PYTHONPATH", TEST_DIRECTORY)])
        }
        processes.append(subprocess.Popen([sys.executable, *map(str, arguments)], env=environment, cwd=tmp_path))
        return processes[-1]

    yield start_process
    for process in processes:
        process.kill()
        process.wait()
