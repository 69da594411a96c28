"""The public classes on real Dask workers, under a real kill and with a time limit."""

import itertools
import os
import signal

import numpy as np
import openturns as ot
import pytest

import ot_ttn

X = np.random.default_rng(0).uniform(-1, 1, (30, 2))
Y = np.exp(X[:, 0] * X[:, 1])
POINTS = np.random.default_rng(1).uniform(-1, 1, (20, 2))


def fit_regression(y=Y, **options):
    """Return the predictions at `POINTS` and the error estimate."""
    algorithm = ot_ttn.TreeTensorAlgorithm(X, y, **options)
    algorithm.run()
    result = algorithm.getResult()
    return np.append(result.getMetaModel()(POINTS), result.getErrorEstimate())


def fit_density(y=Y, **options):
    """Return the log-densities at `POINTS`."""
    rows = np.column_stack([np.repeat(X[:, 0], 5), np.repeat(y, 5)]) + np.random.default_rng(2).normal(0, 0.1, (150, 2))
    distribution = ot_ttn.TreeTensorDistributionFactory(**options).build(rows)
    return np.ravel(distribution.computeLogPDF(POINTS))


@pytest.fixture(scope="module", params=[fit_regression, fit_density])
def fit_model(request):
    return request.param


@pytest.fixture(scope="module")
def expected(fit_model):
    return fit_model(seed=5)


def kill_at_third_record(process):
    """Return a stub for `os.fsync` that kills `process` at a fixed point of the search."""
    calls = itertools.count()  # the first is for the header
    return lambda descriptor: next(calls) == 3 and os.kill(process, signal.SIGKILL)


def test_parallel_fit_matches_serial_after_worker_kill(
    fit_model, expected, client, tmp_path, monkeypatch, wait_until, is_cluster_empty
):
    killed_pid = min(client.run(os.getpid).values())
    monkeypatch.setattr(os, "fsync", kill_at_third_record(killed_pid))
    assert np.array_equal(fit_model(seed=5, client=client, checkpoint=tmp_path / "checkpoint"), expected)
    wait_until(lambda: len(client.nthreads()) == 2)
    wait_until(lambda: is_cluster_empty(client))
    assert killed_pid not in client.run(os.getpid).values()


@pytest.mark.slow
def test_parallel_compression_matches_serial(client):
    x = np.random.default_rng(0).uniform(-1, 1, (60, 4))
    fits = [
        ot_ttn.TreeTensorAlgorithm(x, np.abs(x.sum(axis=1)), seed=0, client=fit_client) for fit_client in (None, client)
    ]
    for fit in fits:
        fit.run()
    serial, parallel = (fit.getResult() for fit in fits)
    assert sum(trial.name == "compress_nodes" for trial in parallel.getReport().trials) >= 5
    assert serial.getMetaModel()(x / 2) == parallel.getMetaModel()(x / 2)


def test_killed_fit_resumes_with_checkpoint_seed(fit_model, expected, launch_python, tmp_path):
    path = tmp_path / "checkpoint"
    script = f"""
import os, runpy
tests = runpy.run_path({__file__!r})
os.fsync = tests["kill_at_third_record"](os.getpid())
tests[{fit_model.__name__!r}](seed=5, checkpoint={str(path)!r})
"""
    process = launch_python("-c", script)
    assert process.wait() == -signal.SIGKILL
    content = path.read_bytes()
    for other in ({"y": 2 * Y}, {"effort": 2}, {"seed": 6}):
        with pytest.raises(ValueError, match="belongs to another run"):
            fit_model(checkpoint=path, **other)
    assert path.read_bytes() == content

    ot.RandomGenerator.SetSeed(123)
    assert np.array_equal(fit_model(checkpoint=path), expected)
    assert path.stat().st_size > len(content)


def test_tiny_time_limit_still_returns_model(client):
    algorithm = ot_ttn.TreeTensorAlgorithm(X, Y, client=client, time_limit=1e-6)
    algorithm.run()
    assert algorithm.getResult().getStopReason() == "time limit"
    assert np.std(np.ravel(algorithm.getResult().getMetaModel()(X)) - Y) < 0.5 * Y.std()
    factory = ot_ttn.TreeTensorDistributionFactory(client=client, time_limit=1e-6)
    assert np.allclose(factory.build(X).getMean(), X.mean(axis=0), atol=0.1)
    assert factory.getReport().timed_out


def test_invalid_client_is_rejected_by_constructor():
    with pytest.raises(TypeError, match="client must be"):
        ot_ttn.TreeTensorAlgorithm(X, Y, client=4)
    with pytest.raises(TypeError, match="client must be"):
        ot_ttn.TreeTensorDistributionFactory(client=4)
