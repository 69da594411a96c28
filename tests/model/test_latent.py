"""Statistics of long curves and large fields, computed on their latent outputs, against direct evaluation."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from ot_ttn.data.draws import draw_latin_hypercube
from ot_ttn.model import Surrogate, moments
from ot_ttn.model.alignment import Alignment
from ot_ttn.model.latent import MAX_CURVE_POSITIONS, build_latent_form, pool_outputs
from ot_ttn.tensor import Tree

OUTPUT_COUNT = 3000
KNOTS = np.arange(320)
SHAPES = np.array([np.tanh((KNOTS - 160) / 5), np.exp(-(((KNOTS - 150) / 20) ** 2))])
POSITIONS = np.random.default_rng(0).uniform(80, 240, OUTPUT_COUNT)


@pytest.fixture(params=["linear", "shifted", "stretched"])
def field(request, bases, random_function):
    if request.param == "linear":
        return random_function(bases, Tree.balanced(5), outputs=OUTPUT_COUNT)
    function = random_function(bases, Tree.balanced(5), outputs=2)
    alignment = Alignment(POSITIONS, None if request.param == "shifted" else 75.0, SHAPES)
    return replace(function, offset=np.zeros(2), loadings=0.1 * function.loadings, outer=alignment)


@pytest.fixture
def x(marginals):
    return draw_latin_hypercube(marginals, 60, np.random.default_rng(0))


def test_latent_form_reproduces_the_outputs(field, x):
    form = build_latent_form(field)
    assert form.function.outputs <= MAX_CURVE_POSITIONS
    assert_allclose(form.expand(form.function(x)), field(x), atol=1e-5)


def test_pooled_outputs_keep_weighted_squared_differences(field, x):
    weights = np.random.default_rng(0).random(2 * OUTPUT_COUNT).round(1)
    surrogate = Surrogate((field, field))
    pooled, pooled_weights = pool_outputs(surrogate, weights)
    assert pooled.outputs <= 2 * MAX_CURVE_POSITIONS
    expected = np.diff(surrogate(x), axis=0) ** 2 @ weights
    assert_allclose(np.diff(pooled(x), axis=0) ** 2 @ pooled_weights, expected, rtol=1e-3)


def test_variances_survive_the_rank_limit_of_the_factor(field, x, monkeypatch):
    monkeypatch.setattr(moments, "_MAX_FACTOR_ENTRIES", 2 * OUTPUT_COUNT)
    actual, values = moments.compute_sample_moments(Surrogate((field,)), [(x, np.ones(len(x)))]), field(x)
    assert len(actual.factor) == 2
    assert_allclose(actual.mean, values.mean(axis=0), atol=1e-5)
    assert_allclose(actual.variances, values.var(axis=0), rtol=1e-2, atol=1e-9)


def test_one_output_equals_its_column(field, x):
    assert_allclose(field.select([1234])(x), field(x)[:, [1234]], atol=1e-12)
