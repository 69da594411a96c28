"""Active studies whose error estimate could be far too low."""

import numpy as np
import openturns as ot
import pytest

from ot_ttn import ActiveTreeTensorAlgorithm

CUBE = ot.JointDistribution([ot.Uniform(0, 1)] * 3)


def run_study(model, distribution, **options):
    learner = ActiveTreeTensorAlgorithm(model, distribution, **{"seed": 0} | options)
    learner.run()
    return learner


def compute_true_error(result, model):
    x = np.array(ot.LowDiscrepancyExperiment(ot.SobolSequence(), result.getDistribution(), 2**16).generate())
    return np.sqrt(np.mean((np.ravel(result.getMetaModel()(x)) - model(x)) ** 2)) / model(x).std()


@pytest.mark.parametrize(
    ("strategy", "seed"),
    [("sequential", 1), pytest.param("sequential", 4, marks=pytest.mark.slow), ("leaves_to_root", 9)],
)
@pytest.mark.slow
def test_corner_is_explored_before_stopping(strategy, seed):
    def model(x):
        return x[:, 0] + x[:, 1] + 20 * np.maximum(0, x[:, 0] + x[:, 2] - 1.65)

    result = run_study(model, CUBE, tolerance=0.01, budget=60, seed=seed, strategy=strategy).getResult()
    assert "tolerance" not in result.getStopReason() and result.getMetaModel()([0.97, 0.5, 0.97])[0] > 4
    assert compute_true_error(result, model) < (3 if strategy == "sequential" else 5) * result.getErrorEstimate()[0]


@pytest.mark.slow
def test_exact_fit_explores_the_tails():
    def model(x):
        return x.sum(axis=1) + 10 * np.maximum(0, x.sum(axis=1) - 4)

    result = run_study(model, ot.Normal(2), budget=150).getResult()
    assert result.getMetaModel()([2.9, 2.9])[0] > 17 > result.getMetaModel()([2.3, 2.3])[0]
    assert compute_true_error(result, model) < 3 * result.getErrorEstimate()[0]


def test_stop_reason_bounds_the_undetected_probability():
    result = run_study(lambda x: x.sum(axis=1), CUBE, tolerance=0.01).getResult()
    assert (
        f"under {100 * (1 - 0.05 ** (1 / len(result.getInputSample()))):.2g} % of the distribution"
        in result.getStopReason()
    )


def test_full_grid_is_interpolated_exactly():
    distribution = ot.JointDistribution([ot.FiniteDiscreteDistribution([[v] for v in range(1, n + 1)]) for n in (3, 5)])
    result = run_study(lambda x: np.exp(x.prod(axis=1) / 4), distribution, budget=50).getResult()
    y = np.exp(np.outer(range(1, 4), range(1, 6)) / 4)
    assert np.abs(result.getSampleResiduals()).max() < 1e-11 and result.getErrorEstimate()[0] == 0
    assert (result.getMean()[0], result.getStandardDeviation()[0]) == pytest.approx((y.mean(), y.std()))
    assert np.ravel(result.computePredictionInterval([[2, 4]])) == pytest.approx([y[1, 3]] * 2)
    assert "every point" in str(result)


def test_diverged_evaluation_counts_as_failed_and_is_stored(tmp_path):
    calls = []

    def model(x):
        calls.append(x)
        return 1e30 if len(calls) == 3 else x[0, 0] * x[0, 1] + x[0, 2]

    learner = run_study(model, CUBE, budget=40, checkpoint=tmp_path / "study")
    assert np.array_equal(learner.getFailedSample(), calls[2]) and "diverged" in learner.getFailureMessages()[0]
    assert learner.getResult().getMean()[0] == pytest.approx(0.75) and len(calls) == 40
    resumed = ActiveTreeTensorAlgorithm(None, CUBE, checkpoint=tmp_path / "study", keep_outliers=True)
    assert "finished=40, pending=0, failed=0" in repr(resumed)
