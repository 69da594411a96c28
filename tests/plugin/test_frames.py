"""Data frames of every library are read by column name, and give the same values as pandas."""

import pickle
from decimal import Decimal

import numpy as np
import openturns as ot
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ot_ttn
from ot_ttn.plugin.inputs.reading import read_training

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.uniform(0.1, 1, (40, 3)), columns=["E", "F", "L"])
Y = pd.DataFrame({"dev": X["E"] * X["F"] + X["L"], "tilt": X["E"] - X["L"]})
MIXED = pd.DataFrame(
    {
        "text": RNG.choice(["steel", "oak"], 40),
        "category": pd.Categorical(RNG.choice(["low", "high"], 40), ["low", "high"], ordered=True),
        "flag": RNG.random(40) < 0.5,
        "count": pd.array(RNG.integers(0, 99, 40), dtype="Int64"),
        "price": [Decimal(k) / 10 for k in range(40)],
    }
)
CONVERTERS = {
    "pandas": lambda frame: frame,
    "arrow-backed pandas": lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
    "polars": pl.from_pandas,
    "table": lambda frame: pa.Table.from_pandas(frame, preserve_index=False),
    "batch": lambda frame: pa.RecordBatch.from_pandas(frame, preserve_index=False),
    "records": lambda frame: frame.to_records(index=False),
}


@pytest.fixture(params=CONVERTERS.values(), ids=CONVERTERS)
def convert(request):
    return request.param


def reverse_columns(frame):
    return frame.iloc[:, ::-1]


@pytest.fixture(scope="module")
def learned_distribution():
    sample = pd.DataFrame({"text": MIXED["text"], "E": X["E"] + (MIXED["text"] == "oak"), "flag": MIXED["flag"]})
    return sample, ot_ttn.TreeTensorDistributionFactory(seed=0).build(pl.from_pandas(sample))


def test_training_tables_are_matched_by_name(convert, polynomial_distribution):
    weights = Y.abs() + 1
    data = read_training(
        convert(reverse_columns(X)),
        convert(Y),
        polynomial_distribution,
        weights=convert(reverse_columns(weights)),
        output_weights=convert(pd.DataFrame({"tilt": [3.0], "dev": [1.0]})),
        coarse=(convert(X[["F", "E", "L"]]), convert(reverse_columns(Y))),
    )
    assert (data.input_names, data.output_names) == (("E", "F", "L"), ("dev", "tilt"))
    for actual, expected in zip((data.x, data.y, *data.low_fidelity_data), (X, Y, X, Y), strict=True):
        assert_array_equal(actual, expected)
    assert_allclose(data.entry_weights * data.weights[:, None], weights / weights.mean())
    assert_allclose(data.output_weights, [0.5, 1.5])
    gradients = pd.DataFrame({"L": 1.0, "E": X["F"], "F": X["E"]})
    data = read_training(convert(X), convert(Y[["dev"]]), gradients=convert(gradients))
    assert_array_equal(data.gradients[..., 0], gradients[["E", "F", "L"]])


def test_predictions_are_matched_by_name(convert, polynomial_result):
    metamodel, x = polynomial_result.getMetaModel(), X.to_numpy()
    frame, row = convert(reverse_columns(X)), convert(reverse_columns(X[:1]))
    assert metamodel(frame) == metamodel(x)
    assert metamodel.gradient(row) == metamodel.gradient(x[0])
    assert metamodel.hessian(row) == metamodel.hessian(x[0])
    assert polynomial_result.computePredictionInterval(frame) == polynomial_result.computePredictionInterval(x)
    assert metamodel(convert(X[:0])).getSize() == 0
    with pytest.raises(ValueError, match="a point must be"):
        metamodel.gradient(frame)


def test_field_metamodel_matches_by_name(convert, least_squares):
    fields = ot.ProcessSample(ot.RegularGrid(0, 1, 2), Y.to_numpy()[:, :, None])
    metamodel = least_squares(X, fields, degree=1).getFieldMetaModel()
    assert_allclose(np.array(metamodel(convert(reverse_columns(X))))[..., 0], Y, atol=1e-10)


def test_column_types_give_the_same_values_as_pandas(convert):
    expected, actual = read_training(MIXED, Y), read_training(convert(MIXED), Y)
    assert_array_equal(expected.x[:, 4], np.arange(40) / 10)
    assert expected.labels == (("oak", "steel"), ("low", "high"), ("False", "True"), None, None)
    if actual.labels[1] == ("high", "low"):  # a polars Categorical or a NumPy field declares no order
        expected = read_training(MIXED.astype({"category": str}), Y)
    assert actual.labels == expected.labels
    assert_array_equal(actual.x, expected.x)


def test_declared_categories_keep_their_order():
    labels, values = ("steel", "tin", "oak"), MIXED["text"].tolist()
    dictionary = pa.DictionaryArray.from_arrays([labels.index(value) for value in values], list(labels))
    for column in (pl.Series(values, dtype=pl.Enum(labels)), dictionary, pd.Categorical(values, labels)):
        assert read_training(column, Y).labels == (labels,)


@pytest.mark.parametrize("name", MIXED.columns)
@pytest.mark.parametrize("library", ["pandas", "polars", "table"])
def test_nulls_are_reported_as_missing(library, name):
    frame = MIXED.astype({"flag": "boolean"})
    frame.loc[3, name] = None
    with pytest.raises(ValueError, match=rf"missing.*'{name}'\) at row 3"):
        read_training(CONVERTERS[library](frame), Y)


@pytest.mark.parametrize("build_series", [pl.Series, pa.array, lambda values: pa.chunked_array([values])])
def test_series_are_columns_or_points(build_series, polynomial_result):
    values = build_series([1, 2, 4])
    data = read_training(values, values, weights=values, output_weights=build_series([2]))
    assert data.x.tolist() == data.y.tolist() == [[1], [2], [4]]
    assert data.input_names == ("X0",)
    assert polynomial_result.getMetaModel()(values) == polynomial_result.getMetaModel()([1, 2, 4])
    with pytest.raises(ValueError, match=r"missing.*row 1"):
        read_training(values, build_series([3, None, 6]))


def test_record_is_a_named_point(polynomial_result):
    metamodel = polynomial_result.getMetaModel()
    for record in (reverse_columns(X).to_records(index=False)[0], next(reverse_columns(X).itertuples(index=False))):
        assert metamodel(record) == metamodel(X.to_numpy()[0])


def test_pandas_index_in_an_arrow_table_is_no_input():
    assert read_training(pa.table(X.iloc[[5, 1, 2, 9]]), Y[:4]).input_names == ("E", "F", "L")


def test_numbered_names_follow_the_distribution():
    frame = pd.DataFrame({"x1": X["E"] + 5, "x0": X["F"]})
    in_order = ot.JointDistribution([ot.Uniform(0, 1), ot.Uniform(5, 6)])
    for distribution, expected in ((in_order, reverse_columns(frame)), (in_order.getMarginal([1, 0]), frame)):
        algorithm = ot_ttn.TreeTensorAlgorithm(frame, Y)
        algorithm.setDistribution(distribution)
        assert_array_equal(algorithm.getInputSample(), expected)
        assert_array_equal(read_training(frame, Y, distribution).x, expected)


def test_lazy_frame_is_refused(polynomial_result):
    for function in (polynomial_result.getMetaModel(), lambda frame: read_training(frame, Y)):
        with pytest.raises(TypeError, match=r"lazy frame.*collect"):
            function(pl.from_pandas(X).lazy())


@pytest.mark.parametrize("names", [["x0", "x1", "x2"], ["x1", "x2", "x0"], ["column_0", "column_1", "column_2"]])
def test_numbered_names_are_matched_by_name(names, least_squares):
    frame = X.set_axis(names, axis=1)
    metamodel = least_squares(frame, Y, degree=1).getMetaModel()
    for order in ([0, 1, 2], [2, 0, 1], [1, 0, 2]):
        assert_allclose(metamodel(pl.from_pandas(frame.iloc[:, order])), Y, atol=1e-10)


def test_duplicate_pandas_names_are_read_by_position():
    assert_array_equal(read_training(MIXED.set_axis(["a"] * 5, axis=1), Y).x, read_training(MIXED, Y).x)


def test_learned_distribution_matches_by_name(convert, learned_distribution):
    sample, distribution = learned_distribution
    assert distribution.getLabels() == {"text": ["oak", "steel"], "flag": ["False", "True"]}
    x = sample.assign(text=sample["text"] == "steel").to_numpy(float)
    frame = convert(reverse_columns(sample))
    for method in (distribution.computePDF, distribution.computeCDF, distribution.getRosenblattFunction()):
        assert method(frame) == method(x)
    actual = distribution.computeConditionalPDF(convert(sample[["flag"]]), convert(sample[["E", "text"]]))
    assert actual == distribution.computeConditionalPDF(x[:, 2], x[:, :2])
    values = convert(pd.DataFrame({"flag": [True], "text": ["oak"]}))
    actual = distribution.getConditionalDistribution(["text", "flag"], values)
    assert actual.getMean() == distribution.getConditionalDistribution([0, 2], [0, 1]).getMean()


def test_l2_density_takes_labels_by_name(learned_distribution):
    sample = learned_distribution[0][["text", "E"]]
    density = pickle.loads(pickle.dumps(ot_ttn.estimate_l2_density(pl.from_pandas(sample), seed=0)))
    x = sample.assign(text=sample["text"] == "steel").to_numpy(float)
    assert density(pa.table(reverse_columns(sample))) == density(x)


def test_active_study_matches_by_name(convert, polynomial_distribution):
    def model(x):
        return convert(pd.DataFrame({"tilt": x[:, 0] - x[:, 2], "dev": x[:, 0] * x[:, 1] + x[:, 2]}))

    initial = convert(reverse_columns(X[:5])), convert(Y[:5])
    weights = convert(pd.DataFrame({"tilt": [3.0], "dev": [1.0]}))
    learner = ot_ttn.ActiveTreeTensorAlgorithm(
        model, polynomial_distribution, budget=2, initial=initial, output_weights=weights
    )
    learner.tell(convert(reverse_columns(X[5:6])), convert(reverse_columns(Y[5:6])))
    point = np.array(learner.ask(1))[0]
    assert learner._record_response(point, learner._simulator(point)) is None
    log = learner._state.log
    x, y = log.stack_inputs(log.get_successful()), log.stack_outputs(log.get_successful())
    assert_array_equal(x[:6], X[:6])
    assert_allclose(y, np.column_stack([x[:, 0] * x[:, 1] + x[:, 2], x[:, 0] - x[:, 2]]))
    assert_allclose(learner._state.output_weights, [0.5, 1.5])
