"""
From measured loads to a failure probability
============================================

Ten loads are known only through measurements, and the structure only through a few runs of its model. Learn both,
see which loads matter, and estimate a small failure probability.
"""

# %%
# The true distribution, unknown to the study: skewed loads, each correlated with its neighbours.
import numpy as np
import openturns as ot
from openturns.viewer import View

import ot_ttn

ot.RandomGenerator.SetSeed(0)
names = [f"load{k}" for k in range(10)]
distances = np.abs(np.subtract.outer(range(10), range(10)))
true_distribution = ot.JointDistribution(
    [ot.LogNormal(0.0, 0.25), ot.Gumbel(0.2, 1.0)] * 5, ot.NormalCopula(ot.CorrelationMatrix(0.7**distances))
)
true_distribution.setDescription(names)
model = ot.SymbolicFunction(names, [" + ".join(names) + " + load0 * load1"])
limit = 22.0

# %%
# Learn the distribution from 5,000 measurements.
measurements = true_distribution.getSample(5000)
distribution = ot_ttn.TreeTensorDistributionFactory().build(measurements)
View(distribution.drawMarginals(measurements, tails=True), figure_kw={"figsize": (12, 8)})

# %%
# Learn the model from 80 runs. They are more dispersed than the loads, so as to reach the failure domain.
design = distribution.getInverseRosenblattFunction()(ot.Normal(10).getSample(80) * 1.5)
algorithm = ot_ttn.TreeTensorAlgorithm(design, model(design), distribution)
algorithm.run()
result = algorithm.getResult()

# %%
# Shapley effects split the variance among the loads, although these are dependent.
indices = ot_ttn.TreeTensorSobolIndices(result)
print(indices.getShapleyEffects())

# %%
# The distribution's own random vector makes OpenTURNS' reliability algorithms fast.
response = ot.CompositeRandomVector(result.getMetaModel(), distribution.getRandomVector())
subset = ot.SubsetSampling(ot.ThresholdEvent(response, ot.Greater(), limit))
subset.setMaximumOuterSampling(2)
subset.setBlockSize(5000)
subset.run()
estimate = subset.getResult().getProbabilityEstimate()

# %%
# Compare with Monte Carlo on the true distribution and model, and with a study that ignores the dependence.
draws = np.array(true_distribution.getSample(1_000_000))
reference = np.mean(np.array(model(draws)) > limit)
independent = np.mean(np.array(model(np.random.default_rng(0).permuted(draws, axis=0))) > limit)
print(f"learned: {estimate:.1e}, true: {reference:.1e}, if independent: {independent:.1e}")
