"""Several learners on one checkpoint, rounded responses, and the side effects of a study on its process."""

import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import openturns as ot
import pytest

import ot_ttn
from ot_ttn import ActiveTreeTensorAlgorithm
from ot_ttn.search.workers import code_version

SQUARE = ot.JointDistribution([ot.Uniform()] * 2)


def test_concurrent_learners_on_one_checkpoint_get_distinct_points(tmp_path):
    learners = [
        ActiveTreeTensorAlgorithm(None, SQUARE, budget=40, seed=0, checkpoint=tmp_path / "study") for _ in range(4)
    ]
    with ThreadPoolExecutor(4) as pool:
        requested_x = list(pool.map(lambda learner: np.array(learner.ask(3)), learners))
    assert len(np.unique(np.vstack(requested_x), axis=0)) == len(learners[0].getPendingSample()) == 12
    for learner, x in zip(learners[::-1], requested_x, strict=True):
        learner.tell(x, x.sum(axis=1))
    assert [len(learner.getPendingSample()) for learner in learners] == [0] * 4


def test_a_second_run_of_one_study_is_refused(tmp_path):
    def simulator(x):
        with pytest.raises(RuntimeError, match="another learner is running"):
            second.run()
        return x.sum(axis=1)

    first, second = (
        ActiveTreeTensorAlgorithm(simulator, SQUARE, budget=4, seed=0, checkpoint=tmp_path / "study") for _ in range(2)
    )
    first.run()
    assert len(second.getResult().getInputSample()) == 4


def test_a_pickled_learner_keeps_its_checkpoint(tmp_path):
    (tmp_path / "directory").mkdir()
    learner = ActiveTreeTensorAlgorithm(None, SQUARE, budget=40, seed=0, checkpoint=tmp_path / "directory" / "study")
    learner.ask(3)
    stale = pickle.dumps(learner)
    learner.ask(2)
    pickle.loads(stale).ask(1)
    assert len(learner.getPendingSample()) == 6
    shutil.rmtree(tmp_path / "directory")
    with pytest.warns(UserWarning, match="no checkpoint"):
        assert len(pickle.loads(stale).getPendingSample()) == 3


def test_another_copula_with_the_same_parameter_is_refused(tmp_path):
    def create_learner(copula):
        return ActiveTreeTensorAlgorithm(
            None, ot.JointDistribution([ot.Normal()] * 2, copula), seed=0, checkpoint=tmp_path / "study"
        )

    requested_x = create_learner(ot.ClaytonCopula(2)).ask(3)
    with pytest.raises(ValueError, match="differs in its input law"):
        create_learner(ot.FrankCopula(2))
    assert create_learner(ot.ClaytonCopula(2)).getPendingSample() == requested_x


@pytest.mark.parametrize("others", [[], [ot.Normal()], [ot.Uniform(1000, 1010)]])
@pytest.mark.parametrize("seed", range(3))
def test_responses_rounded_to_a_few_levels_are_matched(seed, others):
    learner = ActiveTreeTensorAlgorithm(
        None, ot.JointDistribution([ot.Uniform(1000, 1010), *others]), budget=40, seed=seed
    )
    x = np.array(learner.ask(40))
    learner.tell(np.char.mod("%.4g", x).astype(float), x.sum(axis=1))
    assert "finished=40, pending=0" in repr(learner)


@pytest.mark.slow
def test_clusters_leave_the_process_as_it_was(run_script, monkeypatch):
    monkeypatch.delenv("MALLOC_TRIM_THRESHOLD_", raising=False)  # earlier clusters have set it here
    printed = run_script("""
import resource
import dask, numpy as np, openturns as ot, ot_ttn
from distributed import Client

def page_faults():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    for _ in range(200):
        np.ones(100_000).sum()
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

if __name__ == "__main__":
    options = {"n_workers": 1, "host": "127.0.0.1", "dashboard_address": None, "set_as_default": False}
    Client(**options).close()
    with Client(processes=False, protocol="tcp", **options) as client:
        x = np.linspace(0, 1, 20)
        ot_ttn.TreeTensorAlgorithm(x, x**2, client=client).run()
        ot_ttn.ActiveTreeTensorAlgorithm(lambda x: x, ot.Uniform(), budget=6, client=client).run()
        others = [each for each in Client._instances if each is not client and each.status == "running"]
        print(page_faults() < 4000, len(others), dask.config.get("scheduler", None))
""")
    assert printed.split() == ["True", "0", "None"]


def test_a_zipped_package_has_the_digest_of_its_directory(run_script, tmp_path):
    shutil.make_archive(tmp_path / "package", "zip", Path(ot_ttn.__file__).parents[1], "ot_ttn")
    printed = run_script("""
import sys
sys.path.insert(0, "package.zip")
from ot_ttn.search import workers
assert "package.zip" in workers.__file__
print(workers.code_version())
""")
    assert printed.strip() == code_version()
