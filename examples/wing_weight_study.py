"""
A whole study: the weight of a wing
===================================

Fit 150 runs of a model of ten inputs, check the fit, rank the inputs, and save the result.
"""

# %%
# Run the model on a design, and fit.
import tempfile
from pathlib import Path

import openturns as ot
from openturns.usecases.wingweight_function import WingWeightModel
from openturns.viewer import View

import ot_ttn

ot.RandomGenerator.SetSeed(0)
wing = WingWeightModel()
X = ot.LHSExperiment(wing.distribution, 150).generate()
Y = wing.model(X)

algorithm = ot_ttn.TreeTensorAlgorithm(X, Y, wing.distribution)
algorithm.run()
result = algorithm.getResult()
print(result)

# %%
# The tree shows which inputs the network groups, and how many functions each group needs.
view = View(result.drawTree())

# %%
# The search that led there.
view = View(result.drawErrorHistory())

# %%
# The error estimate comes from rows that the predicting model never saw. This model is cheap,
# so we can check the estimate on new runs.
metamodel = result.getMetaModel()
X_test = wing.distribution.getSample(2000)
validation = ot.MetaModelValidation(wing.model(X_test), metamodel(X_test))
test_error = (1 - validation.computeR2Score()[0]) ** 0.5
print(f"relative error: estimated {result.getErrorEstimate()[0]:.1e}, on new runs {test_error:.1e}")
view = View(result.drawValidation())

# %%
# Sobol' indices and Shapley effects are contractions of the network: nothing is sampled.
indices = ot_ttn.TreeTensorSobolIndices(result)
print(indices)
print("total index of Nz:", indices.getSobolTotalIndexInterval("Nz"))
view = View(indices.draw())

# %%
# So is the mean weight given each input alone.
view = View(result.drawMainEffects())

# %%
# Save the study and read it back. A colleague without this package can use the formula.
with tempfile.TemporaryDirectory() as directory:
    result.save(Path(directory) / "wing.ttn")
    reloaded = ot_ttn.load(Path(directory) / "wing.ttn")
formula = reloaded.getSymbolicMetaModel()
nominal = wing.distribution.getMean()
print("nominal weight:", wing.model(nominal), reloaded.getMetaModel()(nominal), formula(nominal))
