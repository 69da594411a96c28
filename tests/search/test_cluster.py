"""Toy searches on Dask give the serial results, including after worker failures."""

import os
import signal
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import toy_searches as toys
from distributed import Client
from threadpoolctl import threadpool_limits

from ot_ttn.search import Settings, Trial, run_search


def run_serially(seed=3):
    return run_search(toys.nested_search([Trial(toys.draw_uniform)]), toys.DATA, Settings(seed))[0]


def run_on_dask(client, middle=None, seed=3, **options):
    return run_search(
        toys.nested_search(middle or [Trial(toys.draw_uniform)]), toys.DATA, Settings(seed, client, **options)
    )


@pytest.fixture
def run_in_background():
    pool = ThreadPoolExecutor()
    yield pool.submit
    pool.shutdown(wait=False)


@pytest.fixture
def workerless_client(create_local_cluster):
    """A client without workers. Workers added later are threads of this process."""
    with create_local_cluster(n_workers=0, processes=False) as cluster, Client(cluster, set_as_default=False) as client:
        yield client


def test_concurrent_searches_match_serial_results(client, run_in_background, wait_until, is_cluster_empty):
    seeds = [3, 3, 4, 5]
    for seed, search in [(seed, run_in_background(run_on_dask, client, seed=seed)) for seed in seeds]:
        assert np.array_equal(search.result()[0], run_serially(seed))
    wait_until(lambda: is_cluster_empty(client))


def test_all_workers_get_trials(client):
    processes, _ = run_search(
        toys.single_round_search([Trial(toys.sleep_for_seconds, (0.01,))] * 2), None, Settings(0, client)
    )
    assert set(processes) == set(client.run(os.getpid).values())


def test_data_is_sent_once_and_large_arguments_pass(client, monkeypatch, wait_until, is_cluster_empty):
    sizes, submit = [], client.submit

    def record_submit(function, *arguments, **options):
        sizes.extend(len(argument) for argument in arguments if isinstance(argument, bytes))
        return submit(function, *arguments, **options)

    monkeypatch.setattr(client, "submit", record_submit)
    data = np.ones(1_500_000)
    with warnings.catch_warnings(action="error", category=UserWarning):
        sums, _ = run_search(
            toys.single_round_search([*[Trial(toys.sum_data)] * 8, Trial(toys.sum_data, (data,))]),
            data,
            Settings(0, client),
        )
    assert sums == [1.5e6] * 8 + [3e6]
    assert sum(sizes) == pytest.approx(2 * data.nbytes, rel=0.01)
    wait_until(lambda: is_cluster_empty(client))


def test_worker_unpickles_data_once_and_releases_it(client, wait_until):
    uses, _ = run_search(
        toys.single_round_search([Trial(toys.count_data_uses)] * 8), toys.TrackedData(), Settings(0, client)
    )
    assert uses.count(1) <= 2
    wait_until(lambda: not any(client.run(toys.count_live_copies).values()))


@pytest.mark.parametrize("executor", ["serial", "dask"])
def test_failed_trials(client, executor):
    settings = Settings(0, client if executor == "dask" else None)
    trials = [Trial(toys.raise_zero_division, (0,)), Trial(toys.sum_data), Trial(toys.raise_unpicklable_error)]
    results, report = run_search(toys.single_round_search(trials), 2.0, settings)
    assert results == [None, 2.0, None]
    assert [trial.error for trial in report.failures] == [
        "ZeroDivisionError: trial 0",
        "UnpicklableError: this and that",
    ]
    with pytest.raises(ZeroDivisionError, match="trial 0"):
        run_search(
            toys.single_round_search([Trial(toys.raise_zero_division, (number,)) for number in range(6)]),
            None,
            settings,
        )


def test_time_limit_cancels_remaining_trials(client, tmp_path, wait_until, is_cluster_empty):
    (tmp_path / "log").touch()
    result, report = run_on_dask(
        client, [Trial(toys.sleep_for_seconds, (0.2, tmp_path / "log"))] * 1000, time_limit=0.7
    )
    assert report.timed_out
    assert result.shape == (30, 3)
    wait_until(lambda: is_cluster_empty(client))
    assert len((tmp_path / "log").read_text().split()) < 1000


def test_keyboard_interrupt_cancels_remaining_trials(client, tmp_path, run_in_background, wait_until, is_cluster_empty):
    log = tmp_path / "log"

    def interrupt():
        wait_until(log.exists)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs start with it ignored
    run_in_background(interrupt)
    with pytest.raises(KeyboardInterrupt) as exception_info:  # as a notebook holds the last traceback
        run_on_dask(client, [Trial(toys.sleep_for_seconds, (0.2, log))] * 1000)
    signal.signal(signal.SIGINT, handler)
    wait_until(lambda: is_cluster_empty(client))
    del exception_info
    assert len(log.read_text().split()) < 1000


@pytest.mark.slow
def test_search_survives_worker_loss_and_restart(client, tmp_path, run_in_background, wait_until, is_cluster_empty):
    log = tmp_path / "log"
    search = run_in_background(run_on_dask, client, [Trial(toys.sleep_for_seconds, (0.1, log))] * 20)
    wait_until(log.exists)
    for process in client.run(os.getpid).values():
        os.kill(process, signal.SIGKILL)
    started = log.stat().st_size
    wait_until(lambda: log.stat().st_size > started + 40)
    client.restart()  # this also deletes the data from the scheduler
    result, report = search.result()
    assert np.array_equal(result, run_serially())
    assert not report.failures
    wait_until(lambda: is_cluster_empty(client))


def test_search_waits_for_workers_and_logs_once(workerless_client, run_in_background, wait_until, caplog):
    search = run_in_background(run_on_dask, workerless_client)
    wait_until(lambda: "waiting for Dask workers" in caplog.text)
    workerless_client.cluster.scale(1)
    assert np.array_equal(search.result()[0], run_serially())
    assert caplog.text.count("waiting for Dask workers") == 1


def test_time_limit_applies_without_workers(workerless_client, wait_until, is_cluster_empty):
    _, report = run_on_dask(workerless_client, time_limit=0.3)
    assert report.timed_out
    assert len(report.trials) == 1
    wait_until(lambda: is_cluster_empty(workerless_client))


@pytest.mark.slow
def test_workers_join_and_leave(workerless_client, tmp_path, run_in_background, wait_until):
    workerless_client.cluster.scale(1)
    search = run_in_background(
        run_on_dask, workerless_client, [Trial(toys.sleep_for_seconds, (0.05, tmp_path / "log"))] * 60
    )
    wait_until((tmp_path / "log").exists)
    first = list(workerless_client.nthreads())
    workerless_client.cluster.scale(2)
    workerless_client.wait_for_workers(2)
    workerless_client.retire_workers(first)
    assert np.array_equal(search.result()[0], run_serially())


def test_closing_client_during_search_raises(workerless_client, run_in_background, wait_until, caplog):
    search = run_in_background(run_on_dask, workerless_client)
    wait_until(lambda: "waiting for Dask workers" in caplog.text)
    workerless_client.close()
    with pytest.raises(RuntimeError, match="closed"):
        search.result()
    with pytest.raises(ValueError, match="client is closed"):
        Settings(0, workerless_client)


def test_cluster_passed_as_client_raises_type_error(client):
    with pytest.raises(TypeError, match=r"not a LocalCluster.*Client\(cluster\)"):
        Settings(0, client.cluster)


def test_overlapping_trials_keep_one_blas_thread(create_local_cluster):
    trials = [Trial(toys.measure_blas_threads, (seconds,)) for seconds in (0.05, 0.3, 0.1, 0.2, 0.05)]
    with (
        create_local_cluster(n_workers=1, threads_per_worker=3) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        client.run(toys.get_blas_thread_count)  # loads the libraries
        client.run(lambda: bool(threadpool_limits(2, "blas")))
        threads, _ = run_search(toys.single_round_search(trials), None, Settings(0, client))
        assert threads == [1] * 5
        assert client.submit(toys.get_blas_thread_count).result() == 2


def test_adaptive_cluster_scales_for_client_connected_by_address(create_local_cluster):
    with (
        create_local_cluster(n_workers=0) as cluster,
        Client(cluster.scheduler_address, set_as_default=False) as client,
    ):
        cluster.adapt(minimum=0, maximum=1, interval="100ms")
        assert run_search(toys.single_round_search([Trial(toys.sum_data)]), 2.0, Settings(0, client))[0] == [2.0]
