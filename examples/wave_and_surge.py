"""
A joint distribution of wave height and surge
=============================================

Learn the distribution of 2,894 measurements taken off the south-west of England, and read from it how often waves and
surge are high together: the case that floods a coast.
"""

# %%
# One call learns the distribution.
import numpy as np
import openturns as ot
from openturns.usecases import coles
from openturns.viewer import View

import ot_ttn

ot.RandomGenerator.SetSeed(0)
sample = coles.Coles().wavesurge
distribution = ot_ttn.TreeTensorDistributionFactory().build(sample)
print(distribution)

# %%
# The marginals follow the data, and their tails extrapolate beyond it.
View(distribution.drawMarginals(sample), figure_kw={"figsize": (9, 4)})
View(distribution.drawMarginals(sample, tails=True), figure_kw={"figsize": (9, 4)})

# %%
# The density, over the measurements.
contours = View(distribution.drawPDF())
contours.getAxes()[0].scatter(*np.transpose(sample), s=2, color="silver", zorder=0)

# %%
# How often do both variables exceed their quantile of a given level? Assuming independence would
# underestimate it by far.
levels = np.array([0.5, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99])
thresholds = np.quantile(sample, levels, axis=0)
observed = (np.array(sample) > thresholds[:, None]).all(axis=2).mean(axis=1)
learned = np.ravel(distribution.computeSurvivalFunction(thresholds))

graph = ot.Graph("Joint exceedances", "probability of each exceedance", "probability of both")
for drawable, values, legend in [
    (ot.Cloud, observed, "data"),
    (ot.Curve, learned, "learned distribution"),
    (ot.Curve, (1 - levels) ** 2, "if independent"),
]:
    line = drawable(np.column_stack([1 - levels, values]))
    line.setLegend(legend)
    graph.add(line)
graph.setLogScale(ot.GraphImplementation.LOGXY)
graph.setLegendPosition("upper left")
View(graph)

# %%
# The surge to expect when the waves reach 2 m, and 8 m.
surges = {height: distribution.getConditionalDistribution("wave", height) for height in (2.0, 8.0)}
for height, surge in surges.items():
    print(
        f"waves of {height} m: mean surge {surge.getMean()[0]:.2f} m, 99 % below {surge.computeQuantile(0.99)[0]:.2f} m"
    )
