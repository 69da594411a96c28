"""
Finding the tree
================

A composition of functions of two variables, with its eight inputs shuffled. The search finds the pairs again.
On the right tree the function is small; on a tree that splits every pair it is not.
"""

# %%
import numpy as np
import openturns as ot
from openturns.viewer import View

import ot_ttn
from ot_ttn.tensor import change_tree, truncate


def model(x):
    x = x[:, [5, 0, 3, 6, 1, 7, 4, 2]]
    while x.shape[1] > 1:
        x = (2 + x[:, 0::2] * x[:, 1::2]) ** 2 / 9
    return x


ot.RandomGenerator.SetSeed(0)
distribution = ot.JointDistribution([ot.Uniform(-1, 1)] * 8)
X = np.array(distribution.getSample(800))
algorithm = ot_ttn.TreeTensorAlgorithm(X, model(X), distribution)
algorithm.run()
result = algorithm.getResult()
print(f"Tree found: {result.getTree().nested()}, error estimate {result.getErrorEstimate()[0]:.1e}")
view = View(result.drawTree())

# %%
# The same function on both trees, truncated ever less. Its bases are orthonormal, so norms are L2 errors.
fitted = result.getNetwork()
mean = fitted.evaluate([np.eye(size, 1) for size in fitted.shape]).item()  # each basis starts with the constant
std = np.sqrt(fitted.norm() ** 2 - mean**2)
truncated, truncation_error = truncate(fitted, tolerance=1e-3 * std / fitted.norm())
networks = {"tree found": truncated, "inputs in order": change_tree(truncated, ot_ttn.Tree.balanced(8), 1e-6)}

graph = ot.Graph("Error against complexity", "entries in the cores", "relative error")
graph.setLogScale(ot.GraphImplementation.LOGXY)
graph.setLegendPosition("upper right")
sizes = {}
for name, network in networks.items():
    curve = []
    for error in np.geomspace(1, 3e-3, 12):
        smaller = truncate(network, tolerance=error * std / network.norm())[0]
        curve.append([smaller.complexity, np.hypot((network - smaller).norm(), truncation_error) / std])
    graph.add(ot.Curve(curve, name))
    sizes[name] = curve[-1][0]
print("Entries for an error of 0.3 %:", sizes)
view = View(graph)
