"""
Quickstart
==========

A metamodel of the weight of a light aircraft's wing from 150 runs, beside OpenTURNS' sparse chaos on the same runs.
"""

# %%
import numpy as np
import openturns as ot
from openturns.usecases.wingweight_function import WingWeightModel

import ot_ttn

ot.RandomGenerator.SetSeed(0)
wing = WingWeightModel()
X = wing.distribution.getSample(150)
Y = wing.model(X)

algorithm = ot_ttn.TreeTensorAlgorithm(X, Y, wing.distribution)
algorithm.run()
result = algorithm.getResult()
print(result)

# %%
# A sparse chaos of degree 3 at most, selected by least angle regression.
families = [ot.UniVariateDistributionPolynomialFactory(wing.distribution.getMarginal(k)) for k in range(10)]
basis = ot.OrthogonalProductPolynomialFactory(families)
terms = ot.FixedStrategy(basis, basis.getEnumerateFunction().getBasisSizeFromTotalDegree(3))
selection = ot.LeastSquaresStrategy(ot.LeastSquaresMetaModelSelectionFactory(ot.LARS(), ot.CorrectedLeaveOneOut()))
chaos = ot.FunctionalChaosAlgorithm(X, Y, wing.distribution, terms, selection)
chaos.run()

# %%
# Both on new runs: the root mean square error over the standard deviation.
X_test = wing.distribution.getSample(10_000)
Y_test = np.array(wing.model(X_test))
errors = {
    name: np.sqrt(np.mean((np.array(fitted.getMetaModel()(X_test)) - Y_test) ** 2)) / Y_test.std()
    for name, fitted in {"tree tensor network": result, "sparse chaos": chaos.getResult()}.items()
}
for name, error in errors.items():
    print(f"Test error of the {name}: {error:.1e}")
