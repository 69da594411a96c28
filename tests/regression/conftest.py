import numpy as np
import openturns as ot
import pytest

import ot_ttn
from ot_ttn.plugin.inputs.marginals import tabulate_marginal
from ot_ttn.regression import Options, Problem
from ot_ttn.regression.training_set import Subset, TrainingSet


@pytest.fixture(scope="session")
def learn():
    def learn(*arguments, **keywords):
        algorithm = ot_ttn.TreeTensorAlgorithm(*arguments, **{"seed": 0} | keywords)
        algorithm.run()
        result = algorithm.getResult()
        assert result.getFailedTrials() == []
        return result

    return learn


@pytest.fixture(scope="session")
def error():
    def error(result, x, y):
        """The root mean square error over the standard deviation, for the worst output."""
        y = np.reshape(y, (len(x), -1))
        return np.max(np.sqrt(np.mean((np.array(result.getMetaModel()(x)) - y) ** 2, axis=0)) / y.std(axis=0))

    return error


@pytest.fixture(scope="session")
def build_data():
    def build_data(row_count=40, degree=3, lower_bound=-np.inf, has_gradients=False):
        """Return a weighted, noisy target of three uniform inputs."""
        rng = np.random.default_rng(0)
        x = rng.uniform(-1, 1, (row_count, 3))
        exponentials = np.exp(x[:, 0] * x[:, 1])
        y = exponentials + x[:, 2] + 0.05 * rng.normal(size=row_count)
        gradients = np.column_stack([x[:, 1] * exponentials, x[:, 0] * exponentials, np.ones(row_count)]) / y.std()
        problem = Problem(
            x,
            np.maximum((y - y.mean()) / y.std(), lower_bound)[:, None],
            rng.uniform(0.5, 2, row_count),
            (tabulate_marginal(ot.Uniform()),) * 3,
            options=Options(max_degree=degree),
            is_independent=True,
            gradients=gradients[..., None] if has_gradients else None,
        )
        return TrainingSet(problem, Subset(0))

    return build_data
