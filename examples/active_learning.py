"""
Let the package choose the runs
===============================

When the simulator is costly, the number of runs sets the cost. This example draws the error against that number,
for both active strategies and for runs at random points.
"""

# %%
# The model is Ishigami's function, a usual test of sensitivity analysis.
import numpy as np
import openturns as ot
from openturns.viewer import View

import ot_ttn

ot.RandomGenerator.SetSeed(0)
distribution = ot.JointDistribution([ot.Uniform(-np.pi, np.pi)] * 3)
model = ot.SymbolicFunction(["x1", "x2", "x3"], ["sin(x1) + 7 * sin(x2)^2 + 0.1 * x3^4 * sin(x1)"])

X_test = distribution.getSample(5000)
Y_test = np.array(model(X_test))


def compute_test_error(result):
    return np.sqrt(np.mean((np.array(result.getMetaModel()(X_test)) - Y_test) ** 2)) / Y_test.std()


# %%
# An active study needs the model, the input distribution and a budget.
def fit_active(budget, **options):
    learner = ot_ttn.ActiveTreeTensorAlgorithm(model, distribution, budget=budget, **options)
    learner.run()
    return learner.getResult()


def fit_passive(budget):
    X = distribution.getSample(budget)
    algorithm = ot_ttn.TreeTensorAlgorithm(X, model(X), distribution)
    algorithm.run()
    return algorithm.getResult()


budgets = [18, 60, 120]
results = {
    "random rows": [fit_passive(budget) for budget in budgets],
    "sequential": [fit_active(budget) for budget in budgets],
    "leaves to root": [fit_active(budget, strategy="leaves_to_root") for budget in budgets],
}
errors = {name: [compute_test_error(result) for result in series] for name, series in results.items()}

# %%
# The sequential strategy puts each run where the network is most uncertain. Leaves to root must put its runs on small
# grids, which pays off only with larger budgets.
graph = ot.Graph("Error against evaluations", "evaluations", "RMSE / standard deviation")
for series in errors.values():
    graph.add(ot.Curve(budgets, series))
graph.setLegends(list(errors))
graph.setLegendPosition("upper right")
graph.setLogScale(ot.GraphImplementation.LOGY)
view = View(graph)

# %%
# The result is the usual one. Its error estimate comes from runs that were drawn at random and held out.
result = results["sequential"][-1]
print(f"estimated error {result.getErrorEstimate()[0]:.1e}, true error {compute_test_error(result):.1e}")
