"""
A failure probability: the cantilever beam
==========================================

How likely is the beam's tip to sink by more than 28 cm? Two of its four inputs are dependent.
The learner chooses its own runs, and stops once the probability is known to within 10 %.
"""

# %%
# State the event as for any OpenTURNS algorithm.
import openturns as ot
from openturns.usecases.cantilever_beam import CantileverBeam
from openturns.viewer import View

import ot_ttn

beam = CantileverBeam()
beam.model.setOutputDescription(["deviation"])
deviation = ot.CompositeRandomVector(beam.model, ot.RandomVector(beam.distribution))
failure = ot.ThresholdEvent(deviation, ot.Greater(), 0.28)

learner = ot_ttn.ActiveTreeTensorAlgorithm.fromEvent(failure, budget=50, tolerance=0.1, seed=0)
learner.run()
result = learner.getResult()
estimate = result.computeEstimate()
print(f"{result.getInputSample().getSize()} runs: {result.getStopReason()}")
print(estimate)
print(estimate.getImportanceFactors())

# %%
# The runs gather along the limit state, and the estimate settles.
view = View(estimate.drawLimitState())
view = View(estimate.drawHistory())

# %%
# This model is cheap, so the answer can be checked on half a million of its runs.
ot.RandomGenerator.SetSeed(0)
subset = ot.SubsetSampling(failure)
subset.setBlockSize(100_000)
subset.setMaximumOuterSampling(1)
subset.run()
reference = subset.getResult().getProbabilityEstimate()
print(f"subset sampling on the true model: {reference:.2e}")
