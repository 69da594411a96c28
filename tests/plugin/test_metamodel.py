"""The metamodel as users call it, and inside OpenTURNS' own algorithms, where the true model is the reference."""

import tracemalloc

import numpy as np
import openturns as ot
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ot_ttn
from ot_ttn.plugin.functions import ArrayFunction

POINT = [0.3, 1.1, 2.0]


@pytest.fixture
def metamodel(polynomial_result):
    return polynomial_result.getMetaModel()


@pytest.mark.parametrize("through_openturns", [False, True])
def test_values_derivatives_and_names(metamodel, polynomial_model, polynomial_distribution, through_openturns):
    function = ot.Function(metamodel) if through_openturns else metamodel
    sample = polynomial_distribution.getSample(50)
    assert isinstance(function(POINT), ot.Point)
    assert_allclose(function(POINT), polynomial_model(POINT))
    assert_allclose(function(sample), polynomial_model(sample), atol=1e-9)
    assert_allclose(function.gradient(POINT), polynomial_model.gradient(POINT), atol=1e-9)
    assert_allclose(function.hessian(POINT), polynomial_model.hessian(POINT), atol=1e-9)
    assert list(function.getDescription()) == ["E", "F", "L", "dev", "tilt"]
    assert list(function(sample).getDescription()) == ["dev", "tilt"]
    assert_allclose(function.getMarginal(1).gradient(POINT), [[-1], [0], [3]], atol=1e-9)


def test_named_columns_are_matched_at_prediction(metamodel, polynomial_result):
    frame = pd.DataFrame([POINT, [1, 0, 1]], columns=["E", "F", "L"])
    expected, shuffled = metamodel(frame.to_numpy()), frame[["L", "E", "F"]]
    assert_array_equal(metamodel(shuffled), expected)
    assert_array_equal(metamodel(ot.Sample.BuildFromDataFrame(shuffled)), expected)
    assert_allclose(metamodel.getMarginal(1)(shuffled), expected[:, 1])
    assert_allclose(metamodel(shuffled.iloc[0]), expected[0])
    assert_array_equal(metamodel.gradient(shuffled.iloc[0]), metamodel.gradient(POINT))
    assert_allclose(polynomial_result.computePredictionInterval(shuffled)[0], expected)
    described = ot.PointWithDescription(shuffled.iloc[0].tolist())
    described.setDescription(["L", "E", "F"])
    assert_allclose(metamodel(described), expected[0])
    with pytest.raises(ValueError, match="do not match"):
        metamodel(shuffled.rename(columns={"L": "length"}))


@pytest.mark.parametrize(
    ("x", "error", "message"),
    [
        ([1.0, 2.0], ValueError, "3 columns"),
        (np.ones((5, 4)), ValueError, r"\(5, 4\)"),
        ([1.0, np.nan, 2.0], ValueError, "column 1"),
        (np.ma.masked_equal([1.0, 2.0, 3.0], 2), ValueError, "column 1"),
        (np.ma.masked_equal([[1.0, 2.0, 3.0]] * 2, 3), ValueError, "column 2 at rows 0, 1"),
        (["a", "b", "c"], ValueError, "real numbers"),
        ("abc", TypeError, "str"),
        (1.0, TypeError, "float"),
    ],
)
def test_invalid_points_and_samples_are_rejected(metamodel, x, error, message):
    with pytest.raises(error, match=message):
        metamodel(x)


def test_empty_samples_and_columns_of_one_input(metamodel, least_squares):
    assert np.shape(metamodel(np.empty((0, 3))).getDescription()) == (2,)
    square = least_squares(np.arange(12.0), np.arange(12.0) ** 2).getMetaModel()
    assert_allclose(square([3.0]), [9])
    assert_allclose(square(pd.Series([2.0, 3.0], name="x")), [[4], [9]])


def test_large_sample_is_converted_in_blocks(metamodel):
    x = np.asfortranarray(np.random.default_rng(0).random((3_000_000, 3), dtype=np.float32))
    tracemalloc.start()
    values = metamodel(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * x.nbytes  # less than one clean copy
    assert_allclose(np.asarray(values)[::99_999], metamodel(x[::99_999]), rtol=1e-12)


def test_any_array_function_can_be_wrapped():
    function = ArrayFunction(np.sin, ["a", "b"], ["c", "d"])
    assert_allclose(ot.Function(function)([[0.1, 0.2]]), np.sin([[0.1, 0.2]]))
    assert_allclose(function.gradient([0.1, 0.2]), np.diag(np.cos([0.1, 0.2])), atol=1e-8)


def create_event(function, distribution):
    return ot.ThresholdEvent(
        ot.CompositeRandomVector(function.getMarginal(0), ot.RandomVector(distribution)), ot.Greater(), 20
    )


def run_simulation(algorithm):
    algorithm.setBlockSize(2000)
    algorithm.setMaximumOuterSampling(2)
    algorithm.run()
    return algorithm.getResult().getProbabilityEstimate()


def run_monte_carlo(function, distribution):
    return run_simulation(
        ot.ProbabilitySimulationAlgorithm(create_event(function, distribution), ot.MonteCarloExperiment())
    )


def run_subset_sampling(function, distribution):
    return run_simulation(ot.SubsetSampling(create_event(function, distribution)))


def run_approximation(method, function, distribution):
    solver = ot.AbdoRackwitz()
    solver.setStartingPoint(distribution.getMean())
    algorithm = method(solver, create_event(function, distribution))
    algorithm.run()
    return algorithm.getResult()


def run_form(function, distribution):
    return run_approximation(ot.FORM, function, distribution).getEventProbability()


def run_sorm(function, distribution):
    return run_approximation(ot.SORM, function, distribution).getEventProbabilityBreitung()


def run_saltelli(function, distribution):
    design = ot.SobolIndicesExperiment(distribution, 500).generate()
    return ot.SaltelliSensitivityAlgorithm(design, function(design), 500).getTotalOrderIndices()


def run_taylor_moments(function, distribution):
    return ot.TaylorExpansionMoments(
        ot.CompositeRandomVector(function, ot.RandomVector(distribution))
    ).getMeanSecondOrder()


def run_calibration(function, distribution):
    lengths = ot.Sample([[0.5], [1.0], [2.0], [3.0]])
    observed = [[1 + 0.8 + 2 * 0.49 + (0.8 + 0.28) * length, 3 * length - 0.8] for (length,) in lengths]
    parametric = ot.ParametricFunction(function, [0, 1], [0.5, 0.5])
    algorithm = ot.NonLinearLeastSquaresCalibration(parametric, lengths, observed, [0.5, 0.5])
    algorithm.setBootstrapSize(0)
    algorithm.run()
    assert_allclose(algorithm.getResult().getParameterMAP(), [0.8, 0.7], atol=1e-4)
    return algorithm.getResult().getParameterMAP()


def run_optimisation(function, distribution):
    problem = ot.OptimizationProblem(function.getMarginal(0))
    problem.setBounds(ot.Interval([-1, -1, 0.5], [1, 2, 3]))
    solver = ot.TNC(problem)
    solver.setStartingPoint(distribution.getMean())
    solver.run()
    assert_allclose(solver.getResult().getOptimalPoint(), [-1, 0.375, 3], atol=1e-4)
    return solver.getResult().getOptimalValue()


@pytest.mark.parametrize(
    "run_study",
    [
        run_monte_carlo,
        run_subset_sampling,
        run_form,
        run_sorm,
        run_saltelli,
        run_taylor_moments,
        run_calibration,
        run_optimisation,
    ],
)
def test_openturns_algorithms_agree_on_model_and_metamodel(
    run_study, metamodel, polynomial_model, polynomial_distribution
):
    results = []
    for function in (metamodel, polynomial_model):
        ot.RandomGenerator.SetSeed(1)
        results.append(np.array(run_study(function, polynomial_distribution)))
    assert results[1].all()
    assert_allclose(*results, rtol=1e-5)


@pytest.fixture(scope="module")
def fields():
    """Two components on an uneven mesh."""
    times = np.array([0, 0.1, 0.3, 0.6, 1])
    mesh = ot.Mesh(times[:, None], [[k, k + 1] for k in range(4)])
    model = ot.PythonPointToFieldFunction(
        2, mesh, 2, lambda x: np.column_stack([x[0] * times, x[1] ** 2 + x[0] * times**2])
    )
    model.setOutputDescription(["z", "v"])
    distribution = ot.JointDistribution([ot.Uniform(0, 1)] * 2)
    ot.RandomGenerator.SetSeed(0)
    X = distribution.getSample(30)
    return model, distribution, X, model(X)


def test_process_sample_gives_field_function(fields, least_squares, tmp_path):
    model, distribution, X, Y = fields
    least_squares(X, Y, distribution).save(tmp_path / "field")
    result = ot_ttn.load(tmp_path / "field")
    function = result.getFieldMetaModel()
    assert function.getOutputMesh() == model.getOutputMesh()
    assert list(function.getOutputDescription()) == list(Y[0].getDescription())
    for callee in (function, ot.PointToFieldFunction(function)):
        assert_allclose(callee([0.2, 0.7]), model([0.2, 0.7]), atol=1e-12)
        assert_allclose(callee(X)[3], Y[3], atol=1e-12)
    assert_allclose(result.training.output_weights[::2], 5 * np.array([0.05, 0.15, 0.25, 0.35, 0.2]))
    indices = ot_ttn.TreeTensorSobolIndices(result)
    assert indices.getSobolIndex(1, 1) == pytest.approx(1)
    with pytest.raises(ValueError, match="undefined"):
        indices.getSobolIndex(0, 0)  # z is 0 at the first vertex


def test_karhunen_loeve_lifting(fields, least_squares):
    model, distribution, X, Y = fields
    algorithm = ot.KarhunenLoeveSVDAlgorithm(Y, 1e-12, True)
    algorithm.run()
    modes = algorithm.getResult()
    result = least_squares(X, modes.project(Y), distribution, output_weights=modes.getEigenvalues())
    lifted = ot.PointToFieldConnection(ot.KarhunenLoeveLifting(modes), result.getMetaModel())
    assert_allclose(lifted([0.2, 0.7]), model([0.2, 0.7]), atol=1e-8)
    with pytest.raises(ValueError, match="no mesh"):
        result.getFieldMetaModel()
