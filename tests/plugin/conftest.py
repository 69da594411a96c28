"""Results that are quick to make: least squares on a full tensor of polynomials, with leave-one-out predictions."""

import os
import subprocess
import sys

import numpy as np
import openturns as ot
import pytest

import ot_ttn
from ot_ttn.data.columns import centre_columns
from ot_ttn.model import Surrogate, TreeFunction
from ot_ttn.plugin.inputs.reading import read_training
from ot_ttn.regression import Fit, Step
from ot_ttn.search import Report
from ot_ttn.tensor import from_dense
from ot_ttn.tensor.contraction import multiply_rowwise
from ot_ttn.uncertainty import HeldOut

os.environ["MPLBACKEND"] = "Agg"


@pytest.fixture(scope="session")
def least_squares():
    def fit(X, Y, distribution=None, degree=2, **keywords):
        data = read_training(X, Y, distribution, **keywords)
        bases = tuple(ot_ttn.Polynomials(degree).build(marginal) for marginal in data.marginals)
        sqrt_weights = np.sqrt(data.weights)[:, None]
        design = (
            multiply_rowwise([basis(column) for basis, column in zip(bases, data.x.T, strict=True)]).T * sqrt_weights
        )
        mean, y = centre_columns(data.y, data.weights)
        inverse = np.linalg.pinv(design, rcond=1e-10)
        tensor = (inverse @ (y * sqrt_weights)).reshape(*map(len, bases), -1)
        network = from_dense(tensor, ot_ttn.Tree.balanced(len(bases)))
        surrogate = Surrogate((TreeFunction(bases, network, mean, np.eye(len(mean))),))
        leverages = np.einsum("rf,fr->r", design, inverse)[:, None]
        held_out = HeldOut(np.arange(len(y)), data.y - (data.y - surrogate(data.x)) / (1 - leverages))
        path = (Step(1, 1.0), Step(network.complexity, 0.1))
        return ot_ttn.TreeTensorResult(data, Fit(surrogate, held_out, (path,), "solved", Report((), False)), 0)

    return fit


@pytest.fixture(scope="session")
def polynomial_model():
    model = ot.SymbolicFunction(["E", "F", "L"], ["1 + E + 2 * F^2 + E * L + E * F * L / 2", "3 * L - E"])
    model.setOutputDescription(["dev", "tilt"])
    return model


@pytest.fixture(scope="session")
def polynomial_distribution():
    distribution = ot.JointDistribution([ot.Normal(0.5, 1), ot.Uniform(-1, 2), ot.Gamma(3, 2)])
    distribution.setDescription(["E", "F", "L"])
    return distribution


@pytest.fixture(scope="session")
def polynomial_result(least_squares, polynomial_model, polynomial_distribution):
    """A result that equals its model to round-off."""
    ot.RandomGenerator.SetSeed(0)
    X = polynomial_distribution.getSample(100)
    return least_squares(X, polynomial_model(X), polynomial_distribution)


@pytest.fixture
def run_script(tmp_path):
    """Run Python code in a new process, in the test's directory, and return what it printed."""

    def run(code):
        (tmp_path / "script.py").write_text(code, encoding="utf-8")
        process = subprocess.run(
            [sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True, timeout=300
        )
        assert process.returncode == 0, process.stderr
        return process.stdout

    return run


@pytest.fixture(scope="session")
def fit_linear():
    """Fit outputs that are linear in the inputs, with the real learner, which recovers them to round-off."""

    def fit(X, Y, distribution):
        algorithm = ot_ttn.TreeTensorAlgorithm(X, Y, distribution, seed=0)
        algorithm.run()
        assert max(algorithm.getResult().getErrorEstimate()) < 1e-8
        return algorithm.getResult()

    return fit
