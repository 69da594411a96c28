"""Checkpoints on file systems without flock, and locks that are not released."""

import errno
import fcntl
import os
import pickle
import re
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openturns as ot
import pytest
from filelock import FileLock

from ot_ttn import ActiveTreeTensorAlgorithm, TreeTensorAlgorithm
from ot_ttn.search import lock

KILLED_HOLDER = """
import os, signal, socket, sys
socket.gethostname = lambda: sys.argv[2]
import filelock
with filelock.SoftFileLock(sys.argv[1]):
    os.kill(os.getpid(), signal.SIGKILL)
"""


def create_study(directory, simulator=None, budget=4):
    return ActiveTreeTensorAlgorithm(simulator, ot.Uniform(), budget=budget, seed=0, checkpoint=directory / "study")


def leave_stale_lock(path, hostname="other-node"):
    assert subprocess.run([sys.executable, "-c", KILLED_HOLDER, path, hostname]).returncode == -signal.SIGKILL


def match_remedy(path):
    return f"{re.escape(str(path))}.*delete the lock file"


@pytest.fixture(autouse=True)
def short_timeouts(monkeypatch):
    for name in ("_FLOCK_TIMEOUT_SECONDS", "_SOFT_TIMEOUT_SECONDS", "_SOFT_RECOVERY_SECONDS"):
        monkeypatch.setattr(lock, name, 0.1)


@pytest.fixture
def no_flock(request, monkeypatch):
    code = getattr(request, "param", errno.ENOLCK)

    def fail_flock(descriptor, operation):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", fail_flock)


@pytest.mark.parametrize("no_flock", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP], indirect=True)
def test_concurrent_studies_share_checkpoint_without_flock(no_flock, tmp_path, monkeypatch):
    monkeypatch.setattr(lock, "_SOFT_TIMEOUT_SECONDS", 120)
    with ThreadPoolExecutor(4) as pool:
        points = list(pool.map(lambda _: np.array(create_study(tmp_path, budget=40).ask(2)), range(4)))
    assert len(np.unique(points)) == len(create_study(tmp_path, budget=40).getPendingSample()) == 8


def test_fit_resumes_after_stale_lock_is_deleted(no_flock, tmp_path):
    def run_fit():
        x = np.linspace(0, 1, 8)
        (algorithm := TreeTensorAlgorithm(x, 2 * x, seed=0, checkpoint=tmp_path / "fit")).run()
        return algorithm.getResult().getReport()

    expected = run_fit()
    leave_stale_lock(lock_path := tmp_path / ".fit.soft.lock")
    with pytest.raises(TimeoutError, match=match_remedy(lock_path)):
        run_fit()
    lock_path.unlink()
    assert run_fit() == expected  # with the same trial times, so none ran again


def test_stale_lock_of_same_node_is_taken_over(no_flock, tmp_path):
    expected = create_study(tmp_path).ask(2)
    leave_stale_lock(tmp_path / ".study.soft.lock", socket.gethostname())
    assert create_study(tmp_path).getPendingSample() == expected


def test_stale_running_lock_is_named(no_flock, tmp_path):
    leave_stale_lock(lock_path := tmp_path / ".study.soft.running")
    with pytest.raises(RuntimeError, match=match_remedy(lock_path)):
        create_study(tmp_path, np.square).run()


def test_unpickled_study_does_not_drop_locked_checkpoint(no_flock, tmp_path):
    content = pickle.dumps(create_study(tmp_path))
    leave_stale_lock(tmp_path / ".study.soft.lock")
    with pytest.raises(TimeoutError):
        pickle.loads(content)


def test_evaluations_during_lock_timeout_are_neither_lost_nor_repeated(no_flock, tmp_path):
    lock_path, evaluated_points = tmp_path / ".study.soft.lock", []

    def simulate(x):
        if not evaluated_points:
            leave_stale_lock(lock_path)
        evaluated_points.append(x.item())
        return 2 * x

    with pytest.raises(TimeoutError, match=match_remedy(lock_path)):
        create_study(tmp_path, simulate).run()
    assert evaluated_points
    lock_path.unlink()
    (study := create_study(tmp_path, simulate)).run()
    assert sorted(np.ravel(study.getResult().getInputSample())) == sorted(evaluated_points)
    assert not list((tmp_path / "study.deferred").iterdir())
    assert repr(create_study(tmp_path)) == repr(study)


@pytest.fixture
def study_with_deferred_evaluations(tmp_path):
    study = create_study(tmp_path)
    x = study.ask(3)
    with FileLock(tmp_path / ".study.lock"), ThreadPoolExecutor(1) as pool:
        pool.submit(study.tell, x, [1.0, 2.0, np.nan]).result()
        with pytest.raises(TimeoutError, match=r"\.study\.lock\. A live process"):
            pool.submit(study.ask).result()
    return study


def test_evaluations_told_during_lock_timeout_are_counted_once(study_with_deferred_evaluations, tmp_path):
    for study in (create_study(tmp_path), study_with_deferred_evaluations):
        assert len(study.getFailedSample()) == 1
        assert "finished=2, pending=0, failed=1" in repr(study)


def test_new_checkpoint_ignores_deferred_evaluations_of_deleted_one(study_with_deferred_evaluations, tmp_path):
    (tmp_path / "study").unlink()
    assert "finished=0, pending=0, failed=0" in repr(create_study(tmp_path))
