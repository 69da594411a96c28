"""A scheduler and workers started from the command line, as on a batch queue."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import toy_searches as toys
from distributed import Client

import ot_ttn
from ot_ttn.search import Settings, Trial, run_search

LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@pytest.fixture
def no_package_directory(tmp_path):
    """A directory that shadows the package when it is first on the import path."""
    (tmp_path / "none").mkdir()
    (tmp_path / "none" / "ot_ttn.py").write_text("raise ModuleNotFoundError(\"No module named 'ot_ttn'\")")
    return tmp_path / "none"


@pytest.fixture
def other_version_directory(tmp_path):
    """The same version number, with other code."""
    shutil.copytree(Path(ot_ttn.__file__).parent, tmp_path / "old" / "ot_ttn")
    with (tmp_path / "old" / "ot_ttn" / "__init__.py").open("a") as file:
        file.write("PATCHED = True\n")
    return tmp_path / "old"


@pytest.fixture
def remote_client(launch_python, tmp_path, no_package_directory, wait_until):
    """The client of a scheduler, which does not need the package."""
    file = tmp_path / "scheduler.json"
    launch_python(
        "-m", "dask", "scheduler", *LOOPBACK, "--port", 0, "--scheduler-file", file, path=no_package_directory
    )
    wait_until(lambda: file.exists() and file.read_text().endswith("}"))
    with Client(json.loads(file.read_text())["address"], set_as_default=False) as client:
        yield client


@pytest.fixture
def add_worker(remote_client, launch_python, tmp_path):
    def add(name, **path):
        options = ["--name", name, "--nthreads", 1, "--no-nanny", "--local-directory", tmp_path]
        return launch_python("-m", "dask", "worker", remote_client.scheduler.address, *LOOPBACK, *options, **path)

    return add


def test_search_survives_trial_that_kills_one_worker(remote_client, add_worker, tmp_path, wait_until, is_cluster_empty):
    workers = [add_worker("first"), add_worker("second")]
    remote_client.wait_for_workers(2)
    result, report = run_search(
        toys.nested_search([Trial(toys.kill_process, (tmp_path / "deaths", 1))]), toys.DATA, Settings(3, remote_client)
    )
    assert np.array_equal(result, run_search(toys.nested_search([Trial(toys.draw_uniform)]), toys.DATA, Settings(3))[0])
    assert not report.failures
    assert [worker.poll() for worker in workers].count(None) == 1
    wait_until(lambda: is_cluster_empty(remote_client))


def test_error_names_incompatible_workers(
    remote_client,
    add_worker,
    tmp_path,
    no_package_directory,
    other_version_directory,
    wait_until,
    is_cluster_empty,
    caplog,
):
    def run_toy_search():
        return run_search(
            toys.single_round_search([Trial(toys.sleep_for_seconds, (0, tmp_path / "log"))] * 4),
            None,
            Settings(0, remote_client),
        )

    pool = ThreadPoolExecutor()
    future = pool.submit(run_toy_search)
    pool.shutdown(wait=False)
    wait_until(lambda: "waiting for Dask workers" in caplog.text)
    add_worker("late", path=no_package_directory)
    with pytest.raises(RuntimeError, match=r"worker 'late' at tcp://127.0.0.1:\d+ cannot import ot_ttn"):
        future.result()

    add_worker("stale", path=other_version_directory)
    remote_client.wait_for_workers(2)
    with pytest.raises(RuntimeError, match=r"'late' .* cannot import ot_ttn.*\n.*'stale' .* has ot_ttn version"):
        run_toy_search()
    assert not (tmp_path / "log").exists()
    wait_until(lambda: is_cluster_empty(remote_client))
