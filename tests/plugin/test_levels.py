"""Values of discrete inputs that no training row has: refused, or predicted with a wide uncertainty."""

import copy
import pickle

import numpy as np
import openturns as ot
import pandas as pd
import pytest

import ot_ttn

MATERIALS = ["lead", "oak", "tin", "steel"]
SPAN = np.random.default_rng(0).uniform(1, 2, 60)
POSITIONS = np.resize([0, 1, 3], 60)
X = pd.DataFrame({"span": SPAN, "material": pd.Categorical.from_codes(POSITIONS, MATERIALS)})
Y = np.column_stack([SPAN + POSITIONS, SPAN * POSITIONS])


@pytest.fixture(scope="module")
def result(least_squares):
    return least_squares(X, ot.ProcessSample(ot.RegularGrid(0, 1, 2), Y[:, :, None]))


@pytest.fixture(scope="module")
def functions(result, tmp_path_factory):
    path = tmp_path_factory.mktemp("levels") / "result.ttn"
    result.save(path)
    metamodel = result.getMetaModel()
    return [
        metamodel,
        metamodel.getMarginal(1),
        copy.deepcopy(metamodel),
        pickle.loads(pickle.dumps(metamodel)),
        pickle.loads(pickle.dumps(ot.Function(metamodel))),
        ot_ttn.load(path).getMetaModel(),
        result.getMarginal(0).getMetaModel(),
        ot.ComposedFunction(metamodel, ot.IdentityFunction(2)),
        result.getMetaModelSample(1)[0],
    ]


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (0.5, "0.5, which is not a level"),
        (-1.0, "-1.0, which is not a level"),
        (7.0, "7.0, which is not a level"),
        (2.0, "'tin' .position 2., which no training row has"),
    ],
)
def test_value_outside_the_levels_is_refused(result, functions, value, cause):
    message = rf"'material'.*{cause}.*\[0, 1, 3\].*'lead', 'oak', 'steel'"
    point, sample = [1.5, value], [[1.5, 0.0], [1.5, value]]
    calls = [(result.computePredictionVariance, point), (result.getFieldMetaModel(), sample)]
    calls.append((result.getConditionalExpectation("material").getMetaModel(), [value]))
    for function in functions:
        calls += [(function, point), (function, sample), (function.gradient, point), (function.hessian, point)]
    for call, argument in calls:
        with pytest.raises((ValueError, RuntimeError), match=message):  # OpenTURNS wraps the error
            call(argument)


def test_levels_have_values_and_derivatives(functions):
    for function in functions:
        assert np.isfinite(function([[1.5, 3.0]])).all()
        assert np.isfinite(function.gradient([1.5, 3.0])).all()
        assert np.isfinite(function.hessian([1.5, 3.0])).all()


def test_numeric_categories_are_levels(least_squares):
    diameters = np.resize([0.1, 0.2, 0.4], 60)
    metamodel = least_squares(X.assign(material=pd.Categorical(diameters)), diameters).getMetaModel()
    assert metamodel(np.float32([1.5, 0.2]))[0] == pytest.approx(0.2)
    with pytest.raises(ValueError, match=r"0.3, which is not a level.*\[0.1, 0.2, 0.4\]"):
        metamodel([1.5, 0.3])


def test_given_level_without_rows_warns_and_can_be_sampled(least_squares):
    marginal = ot.FiniteDiscreteDistribution([[0], [1], [2], [3]], [0.33, 0.33, 0.01, 0.33])
    distribution = ot.JointDistribution([ot.Uniform(1, 2), marginal])
    result = least_squares(X, Y[:, 0], distribution)
    ot.RandomGenerator.SetSeed(0)
    with pytest.warns(UserWarning, match="'tin'.*no training row"):
        ot.CompositeRandomVector(result.getMetaModel(), ot.RandomVector(distribution)).getSample(2000)
    with pytest.warns(UserWarning, match="'tin'.*no training row"):
        std = np.sqrt(result.computePredictionVariance([[1.5, "oak"], [1.5, "tin"]])).ravel()
    assert std[0] < 1e-6 and std[1] > 0.5 * Y[:, 0].std()


@pytest.mark.parametrize(
    ("levels", "new_levels"), [([2, 3, 4, 5, 6, 7], [8, 1, 4.5]), ([2, 3, 4, 6, 7], [5]), ([2, 4, 6, 8], [10])]
)
def test_inferred_count_has_wide_uncertainty_at_new_levels(least_squares, levels, new_levels):
    x = np.column_stack([SPAN, np.resize(levels, 60)])
    y = x.prod(axis=1)
    result = least_squares(x, y)
    points = [[1.5, level] for level in [levels[1], *new_levels]]
    lower, upper = map(np.ravel, result.computePredictionInterval(points))
    for std in (np.sqrt(result.computePredictionVariance(points)).ravel(), (upper - lower) / 4):
        assert std[0] < 1e-6
        assert (std[1:] > 0.25 * y.std()).all() and (std[1:] < 2 * y.std()).all()


def test_value_outside_a_given_discrete_marginal_is_refused(least_squares):
    x = np.column_stack([SPAN, np.arange(60) % 3])
    result = least_squares(x, x.prod(axis=1), ot.JointDistribution([ot.Uniform(1, 2), ot.Binomial(2, 0.5)]))
    for level in (1.5, 7):
        with pytest.raises(ValueError, match="support"):
            result.computePredictionInterval([[1.5, level]])
