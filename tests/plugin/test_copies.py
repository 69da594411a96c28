"""Names and values survive copying, pickling and transfer to another process."""

import copy
import json
import pickle

import numpy as np
import openturns as ot
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ot_ttn

POINT = [0.3, 1.1, 2.0]
COPY_FUNCTIONS = {"pickle": lambda item: pickle.loads(pickle.dumps(item)), "copy": copy.copy, "deepcopy": copy.deepcopy}


def get_fingerprint(function):
    return [list(function.getDescription()), list(function(POINT)), np.array(function.gradient(POINT)).tolist()]


@pytest.mark.parametrize("duplicate", COPY_FUNCTIONS.values(), ids=COPY_FUNCTIONS)
def test_functions_results_and_indices(polynomial_result, duplicate):
    metamodel, result = polynomial_result.getMetaModel(), duplicate(polynomial_result)
    assert type(duplicate(metamodel)) is type(metamodel)
    assert get_fingerprint(duplicate(metamodel)) == get_fingerprint(result.getMetaModel()) == get_fingerprint(metamodel)
    assert str(result) == str(polynomial_result)
    assert result.getInputSample() == polynomial_result.getInputSample()
    indices = ot_ttn.TreeTensorSobolIndices(polynomial_result)
    assert str(duplicate(indices)) == str(indices)


@pytest.mark.parametrize("duplicate", COPY_FUNCTIONS.values(), ids=COPY_FUNCTIONS)
def test_algorithms_and_field_functions(least_squares, duplicate):
    x = np.linspace(0, 1, 12)
    algorithm = ot_ttn.TreeTensorAlgorithm(x, x**2, seed=3, bases=ot_ttn.Features([np.square]))
    assert repr(duplicate(algorithm)) == repr(algorithm)
    fields = ot.ProcessSample(ot.RegularGrid(0, 1, 2), [[[t], [t**2]] for t in x])
    assert_allclose(duplicate(least_squares(x, fields).getFieldMetaModel())([0.5]), [[0.5], [0.25]])


def test_renaming_copy_does_not_change_original(polynomial_result):
    metamodel = polynomial_result.getMetaModel()
    renamed = copy.deepcopy(metamodel)
    renamed.setOutputDescription(["a", "b"])
    assert list(COPY_FUNCTIONS["pickle"](renamed)([POINT]).getDescription()) == ["a", "b"]
    assert list(metamodel.getOutputDescription()) == ["dev", "tilt"]


def test_pickled_function_excludes_training_rows(least_squares):
    x = np.random.default_rng(0).random((5000, 2))
    assert len(pickle.dumps(least_squares(x, x.sum(axis=1)).getMetaModel())) < 5000


def test_new_process_reads_pickles_studies_and_files(polynomial_result, tmp_path, run_script):
    metamodel = polynomial_result.getMetaModel()
    (tmp_path / "both.pickle").write_bytes(pickle.dumps((metamodel, polynomial_result)))
    polynomial_result.save(tmp_path / "result.ttn")
    for name, function in [("network", metamodel), ("formula", polynomial_result.getSymbolicMetaModel())]:
        study = ot.Study(str(tmp_path / f"{name}.xml"))
        study.add("function", ot.Function(function))
        study.save()
    printed = run_script(f"""
import json, pickle, sys
import numpy as np, openturns as ot

def load_from_study(name):
    study, function = ot.Study(name), ot.Function()
    study.load()
    study.fillObject("function", function)
    return function

formula = list(load_from_study("formula.xml")({POINT}))
assert "ot_ttn" not in sys.modules
functions = [load_from_study("network.xml")]
function, result = pickle.load(open("both.pickle", "rb"))
functions += [function, result.getMetaModel(), sys.modules["ot_ttn"].load("result.ttn").getMetaModel()]
fingerprints = [[list(f.getDescription()), list(f({POINT})), np.array(f.gradient({POINT})).tolist()] for f in functions]
print(json.dumps([formula, fingerprints]))
""")
    formula, fingerfingerprints = json.loads(printed)
    assert fingerfingerprints == [get_fingerprint(metamodel)] * 4
    assert_allclose(formula, metamodel(POINT), rtol=1e-12)


def test_distribution_defined_in_a_script_survives_pickling(run_script):
    expected = run_script("""
import copy, math, pickle
import dill, numpy as np, openturns as ot, ot_ttn

UPPER_BOUND = 2.0

class Ramp(ot.PythonDistribution):
    def __init__(self):
        super(Ramp, self).__init__(1)

    def getRange(self):
        return ot.Interval(0, UPPER_BOUND)

    def computeCDF(self, x):
        return math.pow(min(max(x[0] / UPPER_BOUND, 0), 1), 2)

    def computePDF(self, x):
        return 2 * x[0] / UPPER_BOUND**2 * (0 <= x[0] <= UPPER_BOUND)

    def computeQuantile(self, probability, tail=False):
        return [UPPER_BOUND * math.sqrt(1 - probability if tail else probability)]

distribution = ot.JointDistribution([ot.Distribution(Ramp())])
x = np.linspace(0.1, 1.9, 12)
algorithm = ot_ttn.TreeTensorAlgorithm(x, 3 * x, distribution, seed=0)
algorithm.run()
result = algorithm.getResult()
model = ot.PythonFunction(1, 1, lambda x: [UPPER_BOUND * x[0]])
items = [
    result,
    algorithm,
    ot_ttn.ActiveTreeTensorAlgorithm(model, distribution, budget=4, seed=0),
    ot_ttn.TreeTensorSobolIndices(result),
    result.computeEstimate(ot_ttn.Quantile(0.25)),
    ot_ttn.OptimalSamplingExperiment(result, 5, seed=0),
]
pickle.dump(items, open("items.pickle", "wb"))
assert not dill.settings["recurse"]
for duplicate in (copy.copy(result), copy.deepcopy(result), pickle.loads(pickle.dumps(result))):
    assert duplicate.getDistribution().computeCDF([1.0]) == 0.25
print(items[4])
""")
    actual = run_script("""
import pickle
result, algorithm, study, indices, estimate, experiment = pickle.load(open("items.pickle", "rb"))
study.run()
for owner in (result, algorithm, study.getResult(), experiment):
    assert owner.getDistribution().computeCDF([1.0]) == 0.25
assert abs(indices.getSobolIndex(0) - 1) < 1e-9
assert len(experiment.generate()) == 5
print(estimate)
""")
    assert actual == expected


def test_functions_and_results_round_trip_through_dask_worker(polynomial_result):
    from distributed import Client

    def evaluate_on_worker(function, result):
        return list(result.getMean()), np.array(function.gradient([0.3, 1.1, 2.0])), function, result

    metamodel = polynomial_result.getMetaModel()
    with Client(n_workers=1, threads_per_worker=1, dashboard_address=None) as client:
        mean, gradient, function, result = client.submit(
            evaluate_on_worker, metamodel, polynomial_result, pure=False
        ).result()
    assert mean == list(polynomial_result.getMean())
    assert_array_equal(gradient, metamodel.gradient(POINT))
    assert get_fingerprint(function) == get_fingerprint(result.getMetaModel()) == get_fingerprint(metamodel)


def test_openturns_sees_new_sizes_and_names():
    experiment = ot_ttn.OptimalSamplingExperiment((ot.OrthogonalProductPolynomialFactory([ot.Uniform()]), 3), 9)
    experiment.setSize(40)
    assert experiment.getSize() == len(experiment.generate()) == 40
    distribution = ot_ttn.TreeTensorDistributionFactory(seed=0).build(np.random.default_rng(0).normal(size=(30, 2)))
    copied = copy.copy(distribution)
    distribution.setDescription(["wave", "surge"])
    assert list(ot.RandomVector(distribution).getSample(1).getDescription()) == ["wave", "surge"]
    assert list(copied.getSample(1).getDescription()) == ["X0", "X1"]
