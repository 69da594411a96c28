"""
A fit on a Dask cluster
=======================

With ``client=``, the trials of a search run on the workers of a cluster that you own. One seed gives one model,
wherever they run. The recorded trial times then tell how many workers this fit could have used.
"""

# %%
# Thirty runs of a model of the deflection of a beam.
import tempfile
from pathlib import Path

import numpy as np
import openturns as ot
from distributed import Client, LocalCluster
from openturns.viewer import View

import ot_ttn
from ot_ttn.search import critical_path, projected_seconds, total_work

ot.RandomGenerator.SetSeed(0)
distribution = ot.JointDistribution([ot.Uniform(60e9, 75e9), ot.Normal(300, 30)])
distribution.setDescription(["E", "F"])
model = ot.SymbolicFunction(["E", "F"], ["F * 2.5^3 / (3 * E * 1.45e-7)"])
X = distribution.getSample(30)
Y = model(X)


def fit_metamodel(**options):
    algorithm = ot_ttn.TreeTensorAlgorithm(X, Y, distribution, seed=1, **options)
    algorithm.run()
    return algorithm.getResult()


# %%
# Fit on two workers. Their processes import this script, hence the guard. The checkpoint keeps every finished trial:
# had the first call been killed, the second would resume from there. Here it has nothing left to do.
if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        checkpoint = Path(directory) / "beam.checkpoint"
        cluster = LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
        with cluster, Client(cluster) as client:
            result = fit_metamodel(client=client, checkpoint=checkpoint)
        resumed = fit_metamodel(checkpoint=checkpoint)
    is_identical = np.array_equal(result.getMetaModel()(X), resumed.getMetaModel()(X))
    print(f"estimated error {result.getErrorEstimate()[0]:.1e}; same model from the checkpoint: {is_identical}")

# %%
# No number of workers can beat the critical path, the longest chain of trials that wait for one another.
# A higher ``effort`` widens the search, and so puts more workers to use.
if __name__ == "__main__":
    trials = result.getReport().trials
    work = total_work(trials)
    print(f"{len(trials)} trials, {work:.1f} s of work, a critical path of {critical_path(trials):.1f} s")
    workers = [1, 2, 4, 8, 16, 32, 64, 128]
    speed_ups = [work / projected_seconds(trials, count) for count in workers]
    graph = ot.Graph("Projected from the trial times", "workers", "speed-up")
    graph.add(ot.Curve(workers, speed_ups))
    graph.setLogScale(ot.GraphImplementation.LOGX)
    view = View(graph)
