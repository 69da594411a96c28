"""
A measured table, with no input distribution
============================================

Sale prices of houses in Ames, Iowa (De Cock, 2011), from ten noisy columns, some discrete and some dependent.
"""

# %%
import numpy as np
import openturns as ot
from openturns.usecases.ames_housing import AmesHousing
from openturns.viewer import View

import ot_ttn

data = AmesHousing().data
rows = np.random.default_rng(0).permutation(data.getSize()).tolist()
inputs = [name for name in data.getDescription() if name != "SalePrice"]
train, test = data.select(rows[:500]), data.select(rows[500:])

algorithm = ot_ttn.TreeTensorAlgorithm(train.getMarginal(inputs), train.getMarginal(["SalePrice"]), seed=0)
algorithm.run()
result = algorithm.getResult()
print(result)

# %%
# The error estimate and the prediction intervals, checked on the other sales.
X_test, prices = test.getMarginal(inputs), test.getMarginal(["SalePrice"])
error = np.sqrt(1 - ot.MetaModelValidation(prices, result.getMetaModel()(X_test)).computeR2Score()[0])
lower, upper = result.computePredictionInterval(X_test, 0.9)
coverage = np.mean((np.array(lower) <= np.array(prices)) & (np.array(prices) <= np.array(upper)))
print(f"Estimated error {result.getErrorEstimate()[0]:.2f}, test error {error:.2f}")
print(f"The 90 % intervals hold {coverage:.0%} of the prices")

# %%
view = View(result.drawValidation())
