"""The gallery's examples, run as scripts. `pytest -m slow` runs the long ones."""

import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose

plt.switch_backend("Agg")


def run_example(name):
    try:
        return runpy.run_path(str(Path(__file__).parents[1] / "examples" / f"{name}.py"), run_name="__main__")
    finally:
        plt.close("all")


def test_quickstart():
    errors = run_example("quickstart")["errors"]
    assert errors["tree tensor network"] < errors["sparse chaos"] / 30


@pytest.mark.slow
def test_house_prices():
    example = run_example("house_prices")
    assert example["error"] < min(0.6, 1.5 * example["result"].getErrorEstimate()[0])
    assert 0.85 < example["coverage"] < 0.96


@pytest.mark.slow
def test_hidden_tree():
    example = run_example("hidden_tree")
    groups = example["result"].getTree().groups
    splits = {*groups, *(groups[-1] - group for group in groups)}  # where the root sits does not matter
    assert set(map(frozenset, [(0, 5), (3, 6), (1, 7), (2, 4)])) <= splits
    assert example["sizes"]["tree found"] < example["sizes"]["inputs in order"] / 5


@pytest.mark.slow
def test_finite_element_bracket():
    example = run_example("finite_element_bracket")
    error = example["errors"]["tree tensor network"]
    assert error < min(example["errors"]["kriging"], 2 * example["result"].getErrorEstimate()[0])


@pytest.mark.slow
def test_wing_weight_study():
    example = run_example("wing_weight_study")
    assert example["test_error"] < 1e-3
    assert example["indices"].getSobolTotalIndex("Nz") == pytest.approx(0.42, abs=0.005)
    assert_allclose(example["formula"](example["X_test"]), example["metamodel"](example["X_test"]), rtol=1e-9)


@pytest.mark.slow
def test_cantilever_reliability():
    example = run_example("cantilever_reliability")
    assert example["estimate"].getValue() == pytest.approx(example["reference"], rel=0.15)
    assert example["result"].getInputSample().getSize() < 60


@pytest.mark.slow
def test_system_behind_a_queue():
    example = run_example("system_behind_a_queue")
    assert example["estimate"].getValue() == pytest.approx(example["reference"], rel=0.15)
    assert example["estimate"].getInterval(0.99).contains([example["reference"]])
    assert example["result"].getInputSample().getSize() == 30


@pytest.mark.slow
def test_free_fall_field():
    example = run_example("free_fall_field")
    fields = example["fall"].model(example["fall"].distribution.getSample(2000))
    assert_allclose(example["mean"], np.ravel(fields.computeMean().getValues()), atol=5)
    assert_allclose(example["std"], np.ravel(fields.computeStandardDeviation().getValues()), rtol=0.1)
    assert example["indices"].getSobolIndex("z0", 0) > 0.9  # the fall starts at z0
    assert_allclose(example["predicted"][0], example["true"][0], atol=15)
    assert list(np.argsort(example["indices"].getAggregatedTotalOrderIndices())) == [2, 0, 3, 1]


@pytest.mark.slow
def test_active_learning():
    errors = run_example("active_learning")["errors"]
    assert all(series[-1] < series[0] for series in errors.values())
    assert errors["sequential"][-1] < 1e-6 and errors["leaves to root"][-1] < 1e-2


@pytest.mark.slow
def test_ask_and_tell():
    example = run_example("ask_and_tell")
    assert len(example["pending"]) == 16 and len(example["failed"]) + len(example["result"].getInputSample()) == 48
    assert np.array(example["failed"])[:, 1].min() > 380
    assert example["result"].getMetaModel()([70e9, 300, 2.5])[0] == pytest.approx(
        300 * 2.5**3 / 3 / 70e9 / 1.45e-7, 1e-3
    )


def test_wave_and_surge():
    example = run_example("wave_and_surge")
    errors = np.sqrt(example["observed"] / len(example["sample"]))
    assert (np.abs(example["learned"] - example["observed"]) < 2 * errors).all()
    assert example["surges"][8.0].getMean()[0] > example["surges"][2.0].getMean()[0] + 0.1


@pytest.mark.slow
def test_reliability_from_measurements():
    example = run_example("reliability_from_measurements")
    assert 0.5 < example["estimate"] / example["reference"] < 2
    assert example["independent"] < example["reference"] / 20


@pytest.mark.filterwarnings("ignore:Port 8787")
@pytest.mark.slow
def test_dask_cluster():
    example = run_example("dask_cluster")
    assert example["is_identical"]
    assert example["result"].getErrorEstimate()[0] < 1e-3
    assert example["speed_ups"][0] == pytest.approx(1)
    assert example["speed_ups"][-1] > 1.5
