"""Gradients, low-fidelity data, missing outputs and warm starts."""

import pickle

import numpy as np
import openturns as ot
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ot_ttn
from ot_ttn import TreeTensorAlgorithm, TreeTensorSobolIndices

NAMES = ["load", "length", "angle"]
DISTRIBUTION = ot.JointDistribution([ot.Uniform(1e3, 3e3), ot.LogNormal(-4, 0.2), ot.Uniform(-1, 1)])
DISTRIBUTION.setDescription(NAMES)
BEAM = ot.SymbolicFunction(NAMES, ["load * length^2 * (2 + sin(2 * angle)) + angle"])


def draw_rows(count, seed=0):
    ot.RandomGenerator.SetSeed(seed)
    x = np.array(DISTRIBUTION.getSample(count))
    return x, np.array(BEAM(x))[:, 0]


def compute_gradients(x):
    return np.array([BEAM.gradient(point) for point in x])[..., 0]


def fit_result(*arguments, **keywords):
    algorithm = TreeTensorAlgorithm(*arguments, seed=0, **keywords)
    algorithm.run()
    assert not algorithm.getResult().getFailedTrials()
    return algorithm.getResult()


def compute_test_error(result, output=0):
    x, y = draw_rows(2000, 99)
    return np.sqrt(np.mean((np.array(result.getMetaModel()(x))[:, output] - y) ** 2)) / y.std()


@pytest.fixture(scope="module")
def baseline():
    return fit_result(*draw_rows(16), DISTRIBUTION)


def test_gradients_reduce_error(baseline):
    x, y = draw_rows(16)
    result = fit_result(x, y, DISTRIBUTION, gradients=compute_gradients(x))
    assert compute_test_error(result) < min(compute_test_error(baseline) / 30, 3 * result.getErrorEstimate()[0])
    assert "48 derivatives" in str(result)


def test_gradient_formats_are_equivalent():
    x, y = draw_rows(12)
    frame, order = pd.DataFrame(x, columns=NAMES), [2, 0, 1]
    forms = [
        (x, [BEAM.gradient(point) for point in x]),
        (x, ot.Sample(compute_gradients(x))),
        (frame, pd.DataFrame(compute_gradients(x), columns=NAMES).iloc[:, order]),
        (frame.iloc[:, order], compute_gradients(x)[:, order]),
        (frame.iloc[:, order], pd.DataFrame(compute_gradients(x), columns=NAMES)),
    ]
    for inputs, gradients in forms:
        algorithm = pickle.loads(pickle.dumps(TreeTensorAlgorithm(inputs, y, DISTRIBUTION, gradients=gradients)))
        assert_array_equal(algorithm._training.gradients[..., 0], compute_gradients(x))


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda g: -g, "them all by about -"),
        (lambda g: g * 1000, "them all by about 0.00"),
        (lambda g: g * [1, 1, np.pi / 180], "column of angle"),
        (lambda g: g[:, [0, 2, 1]], "length and angle|angle and length"),
        (lambda g: g * np.std(draw_rows(40)[0], axis=0), "disagree"),
        (lambda g: g[:, :2], r"shape \(40, 3\)"),
        (lambda g: np.where(g == g.max(), np.nan, g), "masked_invalid"),
    ],
)
def test_wrong_gradients_are_rejected_with_diagnosis(corrupt, message):
    x, y = draw_rows(40)
    with pytest.raises(ValueError, match=message):
        TreeTensorAlgorithm(x, y, DISTRIBUTION, gradients=corrupt(compute_gradients(x)))


def test_unknown_derivatives_and_discrete_inputs_of_a_field():
    rng, times = np.random.default_rng(0), np.linspace(0, 1, 8)
    x = np.column_stack([rng.uniform(-1, 1, (14, 2)), np.arange(14) % 2])
    distribution = ot.JointDistribution([ot.Uniform(), ot.Uniform(), ot.Bernoulli(0.5)])

    def model(x):
        return np.outer(x[:, 0] ** 3 * x[:, 1], times) + np.outer(x[:, 1] ** 2 + x[:, 2], times**2)

    gradients = np.stack([(model(x + step) - model(x - step)) / 2e-6 for step in 1e-6 * np.eye(3)], axis=1)
    gradients[:, 2], gradients[3] = 7.0, np.nan
    result, test_x = (
        fit_result(x, model(x), distribution, gradients=np.ma.masked_invalid(gradients)),
        np.array(distribution.getSample(50)),
    )
    assert_allclose(result.getMetaModel()(test_x), model(test_x), atol=0.02)


def test_low_fidelity_data_reduces_error_without_biasing_mean(baseline, tmp_path):
    (x, y), (low_fidelity_x, low_fidelity_y) = draw_rows(16), draw_rows(80)
    result = fit_result(
        x, y, DISTRIBUTION, coarse=(low_fidelity_x, 0.7 * low_fidelity_y + 0.2 * low_fidelity_x[:, 2] + 1)
    )
    assert compute_test_error(result) < min(compute_test_error(baseline) / 10, 3 * result.getErrorEstimate()[0])
    assert result.getMean()[0] == pytest.approx(2 * 2000 * np.exp(-8 + 2 * 0.2**2), rel=0.01)
    result.save(tmp_path / "result.ttn")
    assert str(ot_ttn.load(tmp_path / "result.ttn")) == str(result)


@pytest.mark.slow
def test_uninformative_low_fidelity_data_does_not_increase_error(baseline):
    low_fidelity_x = draw_rows(19, 5)[0]
    result = fit_result(*draw_rows(16), DISTRIBUTION, coarse=(low_fidelity_x, np.cos(low_fidelity_x[:, 0])))
    assert compute_test_error(result) < 1.3 * compute_test_error(baseline)


@pytest.mark.slow
def test_low_fidelity_rows_at_same_points_do_not_bias_error_estimate():
    x, y = draw_rows(19)
    result = fit_result(x, y, DISTRIBUTION, coarse=(x.astype(np.float32), 2 * y))
    assert compute_test_error(result) < 3 * result.getErrorEstimate()[0]


@pytest.mark.parametrize(
    ("coarse", "message"),
    [
        (lambda x, y: x, "a pair"),
        (lambda x, y: (x[:, :2], y), "coarse X has shape"),
        (lambda x, y: (x, np.column_stack([y, y])), "2 outputs"),
        (lambda x, y: (x, y * np.nan), "coarse Y has missing"),
        (lambda x, y: (-x, y), "coarse X is outside"),
    ],
)
def test_invalid_low_fidelity_data_is_rejected(coarse, message):
    with pytest.raises((TypeError, ValueError), match=message):
        TreeTensorAlgorithm(*draw_rows(10), DISTRIBUTION, coarse=coarse(*draw_rows(30)))


def test_row_with_one_missing_output_is_used(tmp_path):
    x = draw_rows(60)[0]
    y = np.column_stack([x[:, 0] * x[:, 2], x[:, 0] + 1e3 * x[:, 2] ** 2])
    y[x[:, 2] > 0, 1] = np.nan
    with pytest.raises(ValueError, match="`weights` of Y's shape"):
        TreeTensorAlgorithm(x, y, DISTRIBUTION)
    result = pickle.loads(pickle.dumps(fit_result(x, y, DISTRIBUTION, weights=np.isfinite(y))))
    assert_array_equal(result.getOutputSample(), y)
    assert result.getMetaModel()([2e3, 0.02, 0.5]) == pytest.approx([1000, 2250])
    complete_error, censored_error = result.getErrorEstimate()
    assert complete_error < 1e-8 < 0.5 < censored_error  # half of the distribution is a gap for the second output
    assert result.getMarginal(1).getErrorEstimate()[0] == pytest.approx(censored_error)
    assert TreeTensorSobolIndices(result).getSobolIndexInterval(0, 1).getVolume() > 0
    result.writeReport(tmp_path / "study.html")
    assert "nan" not in (tmp_path / "study.html").read_text().split("<img")[0].lower().split()


def test_missing_field_values_are_imputed():
    x, times = draw_rows(50)[0], np.linspace(0, 1, 12)
    exact = np.outer(x[:, 0] / 1e3, np.cos(times)) + np.outer(x[:, 2] ** 2, times)
    is_observed = np.random.default_rng(0).random(exact.shape) > 0.1
    result = fit_result(x, np.where(is_observed, exact, -999), DISTRIBUTION, weights=is_observed)
    assert_allclose(result.getMetaModel()(x), exact, atol=1e-5)
    assert max(result.getErrorEstimate()) < 1e-4


@pytest.fixture(scope="module")
def earlier():
    x, y = draw_rows(48)
    return fit_result(x[:40], y[:40], DISTRIBUTION)


def test_warm_start_from_file_uses_fewer_trials_and_stays_calibrated(earlier, tmp_path):
    earlier.save(tmp_path / "week1.ttn")
    x, y = draw_rows(48)
    result = fit_result(x[::-1], y[::-1], DISTRIBUTION, start=ot_ttn.load(tmp_path / "week1.ttn"))
    assert len(result.getReport().trials) < len(earlier.getReport().trials) / 3
    assert compute_test_error(result) < min(
        2 * compute_test_error(earlier), 3 * max(result.getErrorEstimate()[0], 1e-8)
    )
    held_out = np.array(result.getValidation().getMetamodelPredictions())[-8:]
    assert_allclose(held_out, earlier.getMetaModel()(x[:39:-1]))


def test_warm_start_is_ignored_for_changed_outputs_and_needs_its_rows(earlier):
    x, y = draw_rows(48)
    changed = x[:, 0] + x[:, 2]
    assert str(fit_result(x, changed, DISTRIBUTION, start=earlier)) == str(fit_result(x, changed, DISTRIBUTION))
    with pytest.raises(ValueError, match="none of the rows"):
        TreeTensorAlgorithm(x[40:], y[40:], DISTRIBUTION, start=earlier)
    with pytest.raises(ValueError, match="3 inputs"):
        TreeTensorAlgorithm(x[:, :2], y, start=earlier)
