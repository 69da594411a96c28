"""
A field output: viscous free fall
=================================

The output is a whole trajectory: the altitude at 100 times. One fit gives a point-to-field function,
its mean, and the sensitivity of the altitude to each input along time.
"""

# %%
# An ``ot.ProcessSample`` is accepted as the output.
import numpy as np
import openturns as ot
from openturns.usecases.viscous_free_fall import ViscousFreeFall
from openturns.viewer import View

import ot_ttn

ot.RandomGenerator.SetSeed(0)
fall = ViscousFreeFall()
X = fall.distribution.getSample(150)
trajectories = fall.model(X)

algorithm = ot_ttn.TreeTensorAlgorithm(X, trajectories, fall.distribution)
algorithm.run()
result = algorithm.getResult()
print("largest relative error over time:", max(result.getErrorEstimate()))

# %%
# New trajectories, true and predicted.
field_metamodel = result.getFieldMetaModel()
X_test = fall.distribution.getSample(6)
true, predicted = fall.model(X_test), field_metamodel(X_test)
times = fall.mesh.getVertices()
graph = ot.Graph("Model (lines) and metamodel (dots)", "t", "z")
for k in range(len(X_test)):
    graph.add(ot.Curve(times, true[k]))
    graph.add(ot.Cloud(times[::4], predicted[k][::4]))
graph.setColors([colour for colour in ot.Drawable.BuildDefaultPalette(len(X_test)) for _ in range(2)])
view = View(graph)

# %%
# The exact mean and standard deviation of the metamodel, vertex by vertex.
mean, std = np.array(result.getMean()), np.array(result.getStandardDeviation())
graph = ot.Graph("Altitude", "t", "z")
graph.add(ot.Polygon.FillBetween(times.asPoint(), mean - std, mean + std))
graph.add(ot.Curve(times.asPoint(), mean))
graph.setColors(["lightblue", "darkblue"])
graph.setLegends(["one standard deviation", "mean"])
graph.setLegendPosition("lower left")
view = View(graph)

# %%
# The starting altitude matters most at first; then the speed and the drag take over.
indices = ot_ttn.TreeTensorSobolIndices(result)
view = View(indices.drawAlongOutputs())

# %%
# Aggregated indices weigh each time by its variance and by its quadrature weight on the mesh.
print(indices)
