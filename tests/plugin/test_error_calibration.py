"""Designs and outputs on which an error estimate is easily, and silently, wrong."""

import itertools

import numpy as np
import openturns as ot
import pytest

import ot_ttn

UNIT, WIDE, CIRCLE = ot.Uniform(0, 1), ot.Uniform(-1, 1), ot.Uniform(-np.pi, np.pi)
LOG_NORMAL = ot.LogNormal(0, 1)
EXACT_FIT_ERROR = 1e-8


def ishigami(a, b, c):
    return np.sin(a) * (1 + 0.1 * c**4) + 7 * np.sin(b) ** 2


def draw_rows(marginal, shape, seed=0):
    return np.reshape(marginal.computeQuantile(np.random.default_rng(seed).random(shape).ravel()), shape)


def build_grid(*levels):
    return np.array(list(itertools.product(*levels)))


def fit_result(x, y, marginal=None, seed=0, **keywords):
    distribution = marginal and ot.JointDistribution([marginal] * x.shape[1])
    algorithm = ot_ttn.TreeTensorAlgorithm(x, y(*x.T) if callable(y) else y, distribution, seed=seed, **keywords)
    algorithm.run()
    return algorithm.getResult()


def compute_error_and_coverage(result, function, marginal):
    """Use the midpoints of a Latin hypercube: one random draw from far out in a tail would outweigh all the others."""
    midpoints = np.tile(
        np.ravel(marginal.computeQuantile(np.arange(0.5, 20_000) / 20_000)), (result.getInputSample().getDimension(), 1)
    )
    x = np.random.default_rng(99).permuted(midpoints, axis=1).T
    y, (lower, upper) = function(*x.T), map(np.ravel, result.computePredictionInterval(x))
    error = np.sqrt(np.mean((np.ravel(result.getMetaModel()(x)) - y) ** 2)) / y.std()
    return error, np.mean((lower - 1e-9 <= y) & (y <= upper + 1e-9))


def assert_error_estimate_is_calibrated(
    result, function, marginal, max_underestimation=3, max_estimate=None, exact_estimate=EXACT_FIT_ERROR
):
    """Bound the estimate on both sides. `max_estimate` replaces 10 times the true error, for designs with a gap."""
    error, coverage = compute_error_and_coverage(result, function, marginal)
    estimate = result.getErrorEstimate()[0]
    if max_estimate is None:
        max_estimate = np.clip(10 * error, exact_estimate, 3)
    assert error <= max(max_underestimation * estimate, EXACT_FIT_ERROR)
    assert estimate <= max_estimate
    assert coverage > 0.7


@pytest.mark.parametrize("levels", [np.linspace(-1, 1, 6), np.polynomial.legendre.leggauss(5)[0]])
def test_grid_validation_holds_out_whole_levels(levels):
    result = fit_result(build_grid(*[np.pi * levels] * 3), ishigami, CIRCLE)
    assert_error_estimate_is_calibrated(result, ishigami, CIRCLE)
    assert ot_ttn.TreeTensorSobolIndices(result).getSobolIndexInterval(1).contains([0.4424])
    assert result.getValidation().computeR2Score()[0] < 0.99


def test_cubic_on_grid_has_zero_error_estimate():
    result = fit_result(
        build_grid(*[np.linspace(-np.pi, np.pi, 6)] * 3), lambda a, b, c: a**3 + a * b - b * c**2, CIRCLE
    )
    assert result.getErrorEstimate()[0] < 1e-8


def test_one_input_at_three_levels():
    def function(a, b, c):
        return np.exp(2 * a) * np.sqrt(b + 0.1) + 1 / (0.2 + c)

    x = np.column_stack([draw_rows(UNIT, (90, 2)), np.arange(90) % 3 / 2])
    assert_error_estimate_is_calibrated(fit_result(x, function, UNIT), function, UNIT)


@pytest.mark.parametrize("marginal", [WIDE, None])
def test_one_at_a_time_design_reports_unobserved_interactions(marginal):
    def function(a, b, c, d):
        return a + b**2 + c + 3 * a * b + 2 * c * d

    result = fit_result(np.vstack([np.outer(np.linspace(-1, 1, 11), axis) for axis in np.eye(4)]), function, marginal)
    assert_error_estimate_is_calibrated(result, function, WIDE)
    assert "no interaction was seen" in str(result)
    assert ot_ttn.TreeTensorSobolIndices(result).getSobolTotalIndexInterval(3).contains([0.2])


@pytest.mark.parametrize(
    ("cluster_count", "jitter", "max_estimate"),
    [
        pytest.param(25, 0.01, 0.5, marks=pytest.mark.slow),  # 25 clusters only just determine the function
        (15, 1e-6, None),
    ],
)
def test_near_duplicates_stay_in_one_fold(cluster_count, jitter, max_estimate):
    x = np.repeat(0.98 * draw_rows(CIRCLE, (cluster_count, 3)), 4, axis=0) + jitter * draw_rows(
        WIDE, (4 * cluster_count, 3), seed=1
    )
    result = fit_result(x, ishigami, CIRCLE)
    assert_error_estimate_is_calibrated(result, ishigami, CIRCLE, max_estimate=max_estimate)
    assert result.getDesignGaps() == []


@pytest.mark.parametrize("outlier", [-9999, 1e30])
def test_outlier_row_is_rejected_by_index(outlier):
    x = draw_rows(CIRCLE, (1000, 3), seed=1)
    y = np.where(np.arange(1000) == 7, outlier, ishigami(*x.T))
    with pytest.raises(ValueError, match=r"row 7,.*drop it.*keep_outliers"):
        ot_ttn.TreeTensorAlgorithm(x, y)
    assert ot_ttn.TreeTensorAlgorithm(x, y, keep_outliers=True).getOutputSample()[7, 0] == outlier


def test_heavy_tails_are_not_flagged_as_outliers():
    for seed in range(50):
        x = draw_rows(ot.Normal(), (200, 1), seed)
        assert len(ot_ttn.TreeTensorAlgorithm(x, np.exp(2.5 * x)).getOutputSample()) == 200


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.slow
def test_interval_covers_index_of_corner_peak(seed):
    result = fit_result(draw_rows(UNIT, (60, 3), seed), lambda a, b, c: (1 + 6 * a + 3 * b + c) ** -4.0, UNIT, seed)
    interval = ot_ttn.TreeTensorSobolIndices(result).getSobolTotalIndexInterval(2)
    assert interval.getLowerBound()[0] < 0.3033 and interval.getUpperBound()[0] > 0.3023


@pytest.mark.parametrize(
    ("function", "marginal", "is_given", "shape", "seed"),
    [
        (lambda *x: 1 / (1 + 200 * sum((v - 0.4) ** 2 for v in x)), UNIT, True, (200, 3), 0),
        (lambda a, b: np.exp(-a / 5) + np.sin(b / 5), LOG_NORMAL, True, (100, 2), 0),
        (lambda a, b: np.exp(-a / 5) + np.sin(b / 5), LOG_NORMAL, False, (100, 2), 0),
        (lambda a, b: a**1.5 * np.sqrt(b), LOG_NORMAL, True, (100, 2), 0),
        (lambda a, b: a**1.5 * np.sqrt(b), LOG_NORMAL, True, (100, 2), 7),
        (lambda a, b: a**1.5 * np.sqrt(b), LOG_NORMAL, False, (100, 2), 0),
    ],
)
def test_peaks_and_heavy_tails(function, marginal, is_given, shape, seed):
    result = fit_result(draw_rows(marginal, shape, seed), function, marginal if is_given else None, seed)
    # The last point of a log-normal tail can carry nine tenths of the error: the bound there is the outer one.
    # It also keeps the estimate of a nearly exact fit above round-off.
    assert_error_estimate_is_calibrated(result, function, marginal, 3 if marginal is UNIT else 10, exact_estimate=1e-4)


def test_saturating_function_of_heavy_tailed_inputs():
    def function(a, b):
        return a / (1 + a) * b / (2 + b)

    result = fit_result(draw_rows(LOG_NORMAL, (100, 2), 1), function, LOG_NORMAL, 1)
    # No row shows that the function stays flat in the tails, so the estimate exceeds the true error of 0.0025.
    assert_error_estimate_is_calibrated(result, function, LOG_NORMAL, max_underestimation=10, max_estimate=0.15)


def test_heavy_tailed_distribution_gives_exact_fit_and_infinite_variance():
    result = fit_result(draw_rows(ot.Student(3.0), (100, 2)), lambda a, b: a**2 + b, ot.Student(3.0))
    assert compute_error_and_coverage(result, lambda a, b: a**2 + b, ot.Student(3.0))[0] < 1e-7
    assert result.getMean()[0] == pytest.approx(3, rel=1e-2)
    with pytest.raises(ValueError, match="no finite variance"):
        result.getStandardDeviation()


def test_marginal_with_atom_and_heavy_tail():
    distribution = ot.JointDistribution(
        [ot.Mixture([ot.Dirac(0.0), ot.LogNormal(0, 1.5)], [0.9, 0.1]), ot.Normal(0, 3)]
    )
    ot.RandomGenerator.SetSeed(0)
    x = np.array(distribution.getSample(200))
    (algorithm := ot_ttn.TreeTensorAlgorithm(x, x.sum(axis=1), distribution, seed=0)).run()
    assert algorithm.getResult().getCovariance()[0, 0] == pytest.approx(17.91, abs=0.05)
    assert ot_ttn.TreeTensorSobolIndices(algorithm.getResult()).getSobolIndex(0) == pytest.approx(0.497, abs=0.003)


def test_intervals_grow_away_from_the_rows():
    x = 1 + draw_rows(UNIT, (60, 2))
    result = fit_result(x, lambda length, stiffness: 60 * np.sqrt(stiffness) / length**2)
    points = np.column_stack([[1.5, 2.2, 3, 4], np.full(4, 1.5)])
    lower, upper = map(np.ravel, result.computePredictionInterval(points))
    assert lower[-1] < 60 * np.sqrt(1.5) / 16 < upper[-1] and upper[0] - lower[0] < 0.01
    assert (np.diff(upper - lower) > 0).all() and (
        np.diff(np.ravel(result.computePredictionVariance(points))) > 0
    ).all()


@pytest.mark.slow
def test_intervals_follow_the_noise():
    x, rng = draw_rows(UNIT, (5400, 2)), np.random.default_rng(1)
    y = np.sin(3 * x[:, 0]) + x[:, 1] + (0.02 + 0.3 * x[:, 0] ** 2) * rng.normal(size=len(x))
    lower, upper = map(np.ravel, fit_result(x[:400], y[:400], UNIT).computePredictionInterval(x[400:]))
    noisiest, quietest = x[400:, 0] > 0.9, x[400:, 0] < 0.1
    assert np.mean(((lower <= y[400:]) & (y[400:] <= upper))[noisiest]) > 0.85
    assert np.mean((upper - lower)[quietest]) < 0.3 * np.mean((upper - lower)[noisiest])


def test_correlation_is_detected_without_distribution(least_squares):
    samples = [np.random.default_rng(s).multivariate_normal([0, 0], [[1, 0.5], [0.5, 1]], 60) for s in range(20)]
    assert sum(not least_squares(x, x.sum(axis=1)).getDistribution().hasIndependentCopula() for x in samples) >= 17


def test_intervals_include_uncertainty_of_inferred_distribution():
    result = fit_result(draw_rows(UNIT, (80, 2)), lambda a, b: a + 2 * b)
    indices = ot_ttn.TreeTensorSobolIndices(result)
    for interval in (indices.getSobolIndexInterval(0), indices.getShapleyEffectInterval(0)):
        assert interval.contains([0.2]) and 0.05 < interval.getVolume() < 0.6
    assert result.getMeanInterval().contains([1.5]) and 0.2 < result.getMeanInterval().getVolume() < 0.5


def test_two_unique_inputs_are_distinguished():
    result = fit_result(np.array([[10.0], [10], [50], [50]]), np.array([3.0, 5, 11, 13]))
    assert np.ravel(result.getMetaModel()([[10], [50]])) == pytest.approx([4, 12], abs=0.7)


def test_aggregated_indices_do_not_depend_on_units():
    result = fit_result(draw_rows(UNIT, (30, 2)), lambda a, b: np.column_stack([1e6 * a, b]), UNIT)
    assert list(ot_ttn.TreeTensorSobolIndices(result).getAggregatedTotalOrderIndices()) == pytest.approx([0.5, 0.5])


@pytest.mark.slow
def test_far_tails_do_not_reduce_precision_in_bulk():
    def function(a, b):
        return np.exp(-a / 5) + np.sin(b / 5)

    result, x = fit_result(draw_rows(LOG_NORMAL, (100, 2), 4), function, seed=4), draw_rows(LOG_NORMAL, (1000, 2), 99)
    assert np.median(np.abs(np.ravel(result.getMetaModel()(x)) - function(*x.T))) < 1e-6
    assert_error_estimate_is_calibrated(result, function, LOG_NORMAL)


def test_even_function_on_symmetric_levels_has_calibrated_error():
    def function(a, b):
        return np.cos(3 * a) + b

    levels = np.ravel(ot.Normal().computeQuantile(np.arange(0.5, 6) / 6))
    result = fit_result(build_grid(levels, levels), function)
    assert_error_estimate_is_calibrated(result, function, ot.Normal())
