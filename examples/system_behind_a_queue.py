"""
A system with several failure modes, behind a batch queue
=========================================================

A tank's support fails if its rod yields, or if it both sways too far and buckles. One job gives all three margins, and
jobs come back in batches, days apart. Each margin is learned on its own, since their minimum has kinks.
"""

# %%
import tempfile
from pathlib import Path

import numpy as np
import openturns as ot
import pandas as pd
from openturns.viewer import View

import ot_ttn

distribution = ot.JointDistribution(
    [ot.Gumbel(8, 60), ot.WeibullMin(12, 2), ot.LogNormal(5.8, 0.08), ot.Normal(22, 0.6)]
)
distribution.setDescription(["load", "wind", "strength", "diameter"])


def run_batch_job(X):
    load, wind, strength, diameter = np.array(X).T
    stress = (1000 * load + 20 * wind**2) / (np.pi * diameter**2 / 4)
    return pd.DataFrame(
        {"yield": strength - stress, "sway": 90 * wind**2 / diameter**3, "buckling": load / diameter**4 * 2800}
    )


def is_failed(Y):
    return (Y["yield"] < 0) | ((Y["sway"] > 4) & (Y["buckling"] > 1))


sways, buckles = ot_ttn.Probability(ot.Greater(), 4, "sway"), ot_ttn.Probability(ot.Greater(), 1, "buckling")
goal = ot_ttn.Probability(ot.Less(), 0, "yield") | (sways & buckles)

# %%
# Each turn of this loop could be another process: all that the study knows is in its checkpoint.
with tempfile.TemporaryDirectory() as directory:

    def open_study():
        checkpoint = Path(directory) / "support.study"
        return ot_ttn.ActiveTreeTensorAlgorithm(None, distribution, goal=goal, budget=30, checkpoint=checkpoint, seed=0)

    while len(X := open_study().ask(10)):
        open_study().tell(X, run_batch_job(X))
    result = open_study().getResult()

estimate = result.computeEstimate()
print(estimate)
print(estimate.getDesignPoints())
view = View(estimate.drawLimitState())

# %%
# Check it on a million runs.
ot.RandomGenerator.SetSeed(0)
reference = is_failed(run_batch_job(distribution.getSample(1_000_000))).mean()
print(f"Monte Carlo on the true model: {reference:.2e}")
