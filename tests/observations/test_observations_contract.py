"""What every kind of observation must do. A new kind adds one entry to `KINDS`."""

import numpy as np
import openturns as ot
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from ot_ttn.bases import Polynomials
from ot_ttn.observations import DerivativeObservations, ValueObservations
from ot_ttn.plugin.inputs.marginals import tabulate_marginal
from ot_ttn.regression.output_transform import OutputTransform

COLUMNS = np.random.default_rng(0).uniform(-1, 1, (3, 12))
BASIS = Polynomials(3).build(tabulate_marginal(ot.Uniform()))
COEFFICIENTS = np.random.default_rng(1).normal(size=(3, 4))


def observe_values(function):
    return ValueObservations(COLUMNS, function(COLUMNS))


def observe_derivatives(function):
    inputs = np.arange(12) % 3
    shifts = 1e-5 * np.eye(3)[:, inputs]
    derivatives = (function(COLUMNS + shifts) - function(COLUMNS - shifts)) / 2e-5
    return DerivativeObservations(COLUMNS, function(COLUMNS), inputs, derivatives, np.linspace(0.1, 0.3, 12))


KINDS = [observe_values, observe_derivatives]
pytestmark = pytest.mark.parametrize("observe", KINDS)


def evaluate_product(columns):
    return np.prod([vector @ BASIS(column) for vector, column in zip(COEFFICIENTS, columns, strict=True)], axis=0)


TRANSFORM = OutputTransform.from_parameters(evaluate_product(COLUMNS), -1, 0.5, 0.3)


def test_factors_multiply_to_the_observations_of_a_product(observe):
    observations = observe(evaluate_product)
    factors = [vector @ observations.evaluate_factors(k, BASIS) for k, vector in enumerate(COEFFICIENTS)]
    assert_allclose(np.prod(factors, axis=0), observations.apply_transform(None), rtol=1e-6)
    assert_array_equal(observations.y, evaluate_product(COLUMNS))


def test_transformed_observations_are_those_of_the_transformed_function(observe):
    expected = observe(lambda columns: TRANSFORM(evaluate_product(columns))).apply_transform(None)
    assert_allclose(observe(evaluate_product).apply_transform(TRANSFORM), expected, rtol=1e-6)


@pytest.mark.parametrize("inputs", [(), (1,), (0, 2)])
def test_support_marks_the_nonzero_observations(observe, inputs):
    observations = observe(lambda columns: np.exp(columns[list(inputs)].sum(axis=0)))
    assert_array_equal(observations.get_support(inputs), observations.apply_transform(None) != 0)


def test_small_residuals_are_divided_by_the_derivative_of_the_transform(observe):
    observations, residuals = observe(evaluate_product), 1e-6 * np.linspace(1, 2, 12)
    expected = residuals / TRANSFORM.compute_derivative(observations.y)
    assert_allclose(observations.convert_residuals(residuals, TRANSFORM), expected, rtol=1e-4)
