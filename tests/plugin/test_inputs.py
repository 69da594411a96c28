"""Every supported input format gives the same rows, and invalid input raises an error that names the cause."""

import numpy as np
import openturns as ot
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ot_ttn
from ot_ttn import TreeTensorAlgorithm
from ot_ttn.plugin.inputs.options import read_options
from ot_ttn.plugin.inputs.reading import read_training

X = np.random.default_rng(0).integers(1, 100, (30, 3)).astype(float)
Y = X.sum(axis=1)
NAMES = ["E", "F", "L"]


def create_named_distribution():
    distribution = ot.JointDistribution([ot.Uniform(0, 100)] * 3)
    distribution.setDescription(NAMES)
    return distribution


def replace_entry(array, index, value):
    copy = array.astype(object if isinstance(value, str | complex) else float)
    copy[index] = value
    return copy


def copy_read_only(array):
    copy = array.copy()
    copy.flags.writeable = False
    return copy


CONVERTERS = {
    "sample": lambda a: ot.Sample(a.reshape(len(a), -1)),
    "lists": np.ndarray.tolist,
    "float32": np.float32,
    "integers": lambda a: a.astype(np.uint16),
    "big-endian": lambda a: a.astype(">f8"),
    "fortran": np.asfortranarray,
    "strided": lambda a: np.repeat(a, 2, axis=0)[::2],
    "read-only": copy_read_only,
    "objects": lambda a: a.astype(object),
    "unmasked": np.ma.masked_invalid,
    "frame": pd.DataFrame,
    "nullable frame": lambda a: pd.DataFrame(a).astype("Int64"),
    "categorical frame": lambda a: pd.DataFrame(a).astype("category"),
}


@pytest.mark.parametrize("convert", CONVERTERS.values(), ids=CONVERTERS)
def test_every_format_gives_same_rows_and_predictions(convert, polynomial_result):
    data = read_training(convert(X), convert(Y), create_named_distribution(), weights=convert(Y))
    assert_array_equal(data.x, X)
    assert_array_equal(data.y, Y[:, None])
    assert_allclose(data.weights, Y / Y.mean(), rtol=1e-15)
    assert data.x.dtype == float
    assert data.input_names == tuple(NAMES)
    metamodel = polynomial_result.getMetaModel()
    assert_array_equal(metamodel(convert(X)), metamodel(X))


def test_input_data_is_copied_and_not_modified():
    x, weights, sample, distribution = (
        X.copy(),
        Y.copy(),
        ot.Sample(Y[:, None]),
        ot.JointDistribution([ot.Uniform(0, 100)] * 3),
    )
    algorithm = TreeTensorAlgorithm(pd.DataFrame(x, columns=NAMES, copy=False), weights, sample, distribution)
    assert_array_equal(weights, Y)
    assert list(distribution.getDescription()) == ["X0", "X1", "X2"]
    x[:], sample[0, 0] = 0, -1
    assert_array_equal(algorithm.getInputSample(), X)
    assert_array_equal(algorithm.getOutputSample(), Y[:, None])
    assert_allclose(algorithm.getWeights(), Y / Y.sum())


INVALID_VALUES = [
    ((X, replace_entry(replace_entry(Y, 4, np.nan), 9, np.inf)), {}, r"Y has .* column 0 at rows 4, 9"),
    ((pd.DataFrame(replace_entry(X, (7, 1), np.nan), columns=NAMES), Y), {}, r"column 1 \('F'\) at row 7"),
    ((np.ma.masked_equal(replace_entry(X, (2, 2), -1), -1), Y), {}, "column 2 at row 2"),
    ((X, pd.Series(replace_entry(Y, 3, np.nan)).astype("Float64")), {}, "row 3"),
    ((X, Y[:-1]), {}, r"\(30, 3\).*\(29, 1\)"),
    ((X.T, Y), {}, "transposed"),
    ((X, Y, ot.Normal(2)), {}, r"\(30, 3\).*dimension 2"),
    ((X[:, :, None], Y), {}, r"\(30, 3, 1\)"),
    (([[1, 2], [3]], [1, 2]), {}, "same length"),
    ((X[:1], Y[:1]), {}, "at least 2 rows"),
    ((X[:0], Y[:0]), {}, "empty"),
    ((X[:, :0], Y), {}, "empty"),
    ((pd.DataFrame(replace_entry(X, (5, 2), "n/a"), columns=NAMES), Y), {}, r"column 2 \('L'\) has 'n/a' at row 5"),
    ((X, Y + 1j), {}, "real numbers"),
    ((pd.DataFrame({"day": pd.date_range("2020", periods=30), "E": Y}), Y), {}, "'day'"),
    ((replace_entry(X, (6, 1), 100.1), Y, create_named_distribution()), {}, r"support in column 1 \('F'\) at row 6"),
    (([0, 1, 1.5, 2], [0, 1, 2, 3], ot.Binomial(2, 0.5)), {}, "support in column 0 at row 2"),
    (([1.5, 1.6], [0, 1], ot.Dirac(1.5)), {}, "support in column 0 at row 1"),
    ((pd.DataFrame(X, columns=["F", "E", "length"]), Y, create_named_distribution()), {}, "do not match"),
    ((pd.DataFrame(X), pd.Series(Y)[::-1]), {}, "different orders"),
    ((pd.DataFrame(X), Y), {"weights": pd.Series(Y)[::-1]}, "different orders"),
    ((X, Y), {"weights": replace_entry(Y, 8, -1)}, "negative, as at row 8"),
    ((X, Y), {"weights": np.ones(29)}, r"\(30,\).*\(29,\)"),
    ((X, Y), {"weights": np.zeros(30)}, "all be zero"),
    ((X, Y), {"output_weights": [1, 2]}, "output_weights"),
    ((X, Y), {"seed": -1}, "seed"),
    ((X, Y), {"effort": 0}, "effort"),
    ((X, Y), {"time_limit": np.nan}, "time_limit"),
    ((X, Y), {"tree": "round"}, "'balanced', 'linear', 'star'"),
    ((X, Y), {"tree": [0, 1]}, "2 leaves"),
    ((X, Y), {"tree": [[0, 1], 1]}, "once"),
    ((X, Y, create_named_distribution()), {"tree": [["E", "G"], "L"]}, "'G' does not name"),
    ((X, Y), {"ranks": [1, 2, 2, 2]}, "needs a tree"),
    ((X, Y), {"tree": "linear", "ranks": [1, 2]}, "5 nodes"),
    ((X, Y), {"ranks": 5, "max_rank": 3}, "from 1 to 3"),
    ((X, Y), {"ranks": 10_000}, "limit"),
    ((X, Y), {"bases": [ot_ttn.Splines()]}, "3 inputs"),
    ((X, Y), {"solver": "newton"}, "solver"),
    ((X, Y), {"selection": "aic"}, "selection"),
    ((np.zeros((2, 5001)), [0, 1]), {}, "5,001 inputs"),
    (([0, 1], np.zeros((2, 100_001))), {}, "100,001 outputs"),
    ((np.broadcast_to(0.0, (10_000_001, 4000)), Y), {}, "10,000,001 rows"),
    ((np.broadcast_to(0.0, (10**6, 10**6)), np.zeros(10**6)), {}, "1,000,000 inputs"),
]


@pytest.mark.parametrize(("arguments", "keywords", "message"), INVALID_VALUES, ids=[case[2] for case in INVALID_VALUES])
def test_invalid_values_are_rejected_by_constructor(arguments, keywords, message):
    with pytest.raises(ValueError, match=message):
        TreeTensorAlgorithm(*arguments, **keywords)


INVALID_TYPES = [
    (("runs.csv", Y), {}, "X must be"),
    ((X,), {}, "Y must be"),
    ((X, 3.0), {}, "Y must be"),
    ((X, Y, "normal"), {}, "OpenTURNS distribution"),
    ((X, Y, Y), {}, "OpenTURNS distribution"),
    ((X, Y, Y, create_named_distribution()), {"weights": Y}, "twice"),
    ((X, Y), {"seed": 1.5}, "seed"),
    ((X, Y), {"effort": "high"}, "effort"),
    ((X, Y), {"bases": "splines"}, "families"),
    ((X, Y), {"bases": ot_ttn.Splines}, "families"),
    ((X, Y), {"tree": 3}, "tree"),
    ((X, Y), {"max_ranks": 3}, "max_ranks"),
]


@pytest.mark.parametrize(("arguments", "keywords", "message"), INVALID_TYPES, ids=[case[2] for case in INVALID_TYPES])
def test_invalid_types_are_rejected(arguments, keywords, message):
    with pytest.raises(TypeError, match=message):
        TreeTensorAlgorithm(*arguments, **keywords)


def test_get_result_before_run_raises():
    with pytest.raises(RuntimeError, match=r"run\(\)"):
        TreeTensorAlgorithm(X, Y).getResult()


def test_rows_on_bounds_and_in_far_tails_are_accepted():
    distribution = ot.JointDistribution([ot.Uniform(0.1, 0.3), ot.Normal(), ot.Poisson(2), ot.Dirac(0.1)])
    rows = np.float32([[0.1, 12, 0, 0.1], [0.3, -12, 60, 0.1]])
    assert len(read_training(rows, [0, 1], distribution).x) == 2


def test_row_of_weight_zero_is_excluded_and_listed(least_squares):
    result = least_squares(
        replace_entry(X, (4, 0), -5),
        replace_entry(Y, 4, np.nan),
        create_named_distribution(),
        1,
        weights=replace_entry(Y, 4, 0),
    )
    assert list(result.getLeftOutRows()) == [4]
    assert_array_equal(result.getInputSample(), np.delete(X, 4, axis=0))
    assert "1 row of weight 0 left out: 4" in str(result)


def test_named_columns_follow_order_of_distribution():
    frame = pd.DataFrame(X, columns=NAMES)[["L", "E", "F"]]
    sample = ot.Sample.BuildFromDataFrame(frame)
    for table in (frame, sample):
        assert_array_equal(read_training(table, Y, create_named_distribution()).x, X)
    algorithm = TreeTensorAlgorithm(frame, Y)
    algorithm.setDistribution(create_named_distribution())
    assert_array_equal(algorithm.getInputSample(), X)
    assert algorithm.getDistribution().getMean() == [50] * 3


def test_named_output_weights_follow_the_outputs():
    outputs = pd.DataFrame({"dev": Y, "tilt": -Y})
    weights = read_training(X, outputs, output_weights=pd.Series({"tilt": 3, "dev": 1})).output_weights
    assert_allclose(weights, [0.5, 1.5])


def test_expert_keywords_become_options():
    data = read_training(X, Y, create_named_distribution())
    bases = [ot_ttn.Splines(1, 2), None, ot_ttn.Features([np.sin])]
    options = read_options(data, 2, [["L", 0], "F"], 2, 4, bases, 5, "alternating", "slope")
    assert options.tree.nested() == [[2, 0], 1]
    assert options.ranks == (2, 2, 2, 2, 1)
    assert [basis and len(basis) for basis in options.bases] == [5, None, 2]
    assert (options.effort, options.max_rank, options.max_degree) == (2, 4, 5)
    assert (options.solver, options.selection) == ("alternating", "slope")


@pytest.mark.parametrize("kind", [pd.Index, pd.array, lambda values: pd.array(values, dtype="Int64"), pd.Series])
def test_all_pandas_column_types_are_accepted(kind):
    data = read_training(kind([1, 2, 4]), kind([3, 5, 6]), weights=kind([1, 1, 1]))
    assert (data.x.tolist(), data.y.tolist()) == ([[1], [2], [4]], [[3], [5], [6]])
    with pytest.raises(ValueError, match="row 1"):
        read_training([1, 2, 4], pd.array([3, None, 6]))
