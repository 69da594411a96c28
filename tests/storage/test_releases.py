"""What users stored with a release opens, whole, and can be stored again. Never write the directories again."""

import json
import lzma
import pickle
import pickletools
import runpy
import shutil
from pathlib import Path

import numpy as np
import openturns as ot
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ot_ttn
from ot_ttn.plugin.metamodel.stored_result import store_result
from ot_ttn.storage import files, read_event

DIRECTORIES = {path.name: path for path in sorted(Path(__file__).parent.glob("release_*"))}
EXPECTED = {
    release: json.loads((directory / "answers.json").read_text(encoding="utf-8"))
    for release, directory in DIRECTORIES.items()
}
WRITER = runpy.run_path(str(Path(__file__).with_name("write_release.py")))


def list_stored(suffix):
    """Return (release, name) for each file with this suffix whose values were recorded."""
    return [
        (release, name)
        for release, directory in DIRECTORIES.items()
        for name in EXPECTED[release]
        if (directory / f"{name}{suffix}").exists()
    ]


def assert_nested_close(actual, expected):
    if isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            assert_nested_close(*pair)
    elif isinstance(expected, str):
        assert actual == expected
    else:
        assert actual == pytest.approx(expected, rel=1e-6, abs=1e-11, nan_ok=True)


def assert_recorded_values(item, release, name):
    actual, expected = WRITER["read_values"](item), EXPECTED[release][name]
    if release == "release_0_1_0":  # its intervals are now computed by another method, and tested against the truth
        actual, expected = remove_intervals(item, actual), remove_intervals(item, expected)
    assert_nested_close(actual, expected)


def remove_intervals(item, values):
    """Return the `values` of `read_values`, without the ends of prediction intervals and of Sobol' intervals."""
    if isinstance(item, ot_ttn.TreeTensorResult):
        return values[:10] + values[12:]
    if isinstance(item, ot_ttn.TreeTensorAlgorithm):
        return [values[0], remove_intervals(item.getResult(), values[1])]
    return values[:1] if isinstance(item, ot_ttn.TreeTensorSobolIndices) else values


def load_pickle(release, name):
    return pickle.loads((DIRECTORIES[release] / f"{name}.pickle").read_bytes())


def load_file(release, name):
    return ot_ttn.load(DIRECTORIES[release] / f"{name}.ttn")


@pytest.mark.parametrize(("release", "name"), list_stored(".ttn"))
def test_file_loads_and_saves_again(release, name, tmp_path):
    assert_recorded_values(item := load_file(release, name), release, name)
    item.save(tmp_path / "again.ttn")
    assert_recorded_values(ot_ttn.load(tmp_path / "again.ttn"), release, name)


@pytest.mark.parametrize("release", DIRECTORIES)
def test_field_keeps_its_mesh(release):
    assert_recorded_values(load_file(release, "field").getFieldMetaModel(), release, "field_metamodel")


def test_file_of_known_polynomials():
    """It holds 1 + E + 2 F^2 + E L + E F L / 2 and 3 L - E."""
    result = load_file("release_0_1_0", "polynomial")
    assert_allclose(result.getMetaModel()([0.3, 1.1, 2.0]), [4.65, 5.7])
    assert_allclose(result.getMean(), [4.4375, 4])
    assert ot_ttn.TreeTensorSobolIndices(result).getSobolIndex("E", "tilt") == pytest.approx(4 / 31)
    assert result.getDistribution().getMarginal(2).getParameter() == [3, 2, 0]


@pytest.mark.parametrize("name", ["result", "inferred"])
def test_migrated_prediction_intervals_cover_the_simulator(name):
    result = load_file("release_0_1_0", name)
    assert_allclose(WRITER["simulate"](result.getInputSample()), result.getOutputSample())
    ot.RandomGenerator.SetSeed(0)
    x = result.getDistribution().getSample(2000)
    y, (lower, upper) = WRITER["simulate"](x), map(np.array, result.computePredictionInterval(x, 0.9))
    assert np.mean((lower <= y) & (y <= upper)) > 0.8
    assert np.median(upper - lower) < 0.5 * y.std() and np.ptp(upper - lower) > 0.01


def test_migrated_sobol_interval_contains_the_true_index():
    ot.RandomGenerator.SetSeed(0)
    x, other_x = (np.array(WRITER["create_distribution"]().getSample(200_000)) for _ in range(2))
    y, moved_y = WRITER["simulate"](x), WRITER["simulate"](np.column_stack([other_x[:, 0], x[:, 1]]))
    interval = load_pickle("release_0_1_0", "indices").getSobolTotalIndexInterval(0)
    assert interval.contains([np.mean((y - moved_y) ** 2) / 2 / y.var()]) and interval.getVolume() < 0.25


@pytest.mark.parametrize("version", [2, 3])
def test_result_of_0_1_0_that_was_saved_again_keeps_its_estimate_and_its_gaps(version):
    """Its rows have a first input in [0, 1], so they miss half of the wider distribution."""
    result = load_file("release_0_1_0", "result")
    content = store_result(result) | {"one_width": True, "errors": None, "known_marginals": None}
    del content["is_adaptive"]
    distribution = ot.JointDistribution([ot.Uniform(0, 2), ot.LogNormal(0.3, 0.4)])
    migrated = files.rebuild_object(version, "regression", content, distribution)
    (error,), mass = EXPECTED["release_0_1_0"]["result"][1], migrated.getUnexploredProbability()
    assert mass == pytest.approx(0.5, abs=0.1)
    for item in (migrated, pickle.loads(pickle.dumps(migrated))):
        assert item.getErrorEstimate()[0] == pytest.approx(np.sqrt((1 - mass) * error**2 + mass))


@pytest.mark.parametrize(("release", "name"), list_stored(".pickle"))
def test_pickle_loads_and_pickles_again(release, name):
    assert_recorded_values(item := load_pickle(release, name), release, name)
    again = pickle.dumps(item)
    assert_recorded_values(pickle.loads(again), release, name)
    modules = {text for _, text, _ in pickletools.genops(again) if isinstance(text, str) and text.startswith("ot_ttn")}
    assert modules - {"ot_ttn"} == {"ot_ttn.storage.files"}


@pytest.mark.parametrize("load", [load_file, load_pickle])
def test_special_training_data_is_kept(load):
    results = {name: load("release_0_2_0", name) for name in ("gradients", "coarse", "missing_values", "labels")}
    data = results["gradients"].training
    a, b = data.x.T
    ripple = 0.9 * np.cos(9 * a * b)
    expected = np.where(np.eye(30, 2), np.nan, np.column_stack([b * (np.exp(a) + ripple), np.exp(a) + a * ripple]))
    assert_allclose(data.gradients[..., 0], expected)
    coarse_x, coarse_y = results["coarse"].training.low_fidelity_data
    assert_allclose(coarse_y[:, 0], 0.9 * np.exp(coarse_x[:, 0]) * coarse_x[:, 1])
    assert len(coarse_x) == 70
    assert_array_equal(np.isnan(results["missing_values"].getOutputSample()), np.eye(30, 2))
    assert results["labels"].getLabels() == {"material": ["béton", "oak", "steel"]}
    assert results["labels"].getMetaModel()([0.5, "oak"])[0] == pytest.approx(3 * np.exp(0.5))
    assert load("release_0_2_0", "labelled_distribution").getLabels() == results["labels"].getLabels()


@pytest.mark.parametrize("load", [load_file, load_pickle])
def test_result_keeps_its_goal_and_history(load):
    estimate = load("release_0_2_0", "probability_result").computeEstimate()
    graph = estimate.drawHistory()
    assert graph.getTitle() == "P(y0 > 6 or y0 <= 0.6)"
    assert graph.getDrawable(1).getData().getSize() == 3
    ot.RandomGenerator.SetSeed(0)
    y = WRITER["simulate"](WRITER["create_distribution"]().getSample(200_000))
    assert estimate.getValue() == pytest.approx(np.mean((y > 6) | (y <= 0.6)), rel=0.1)


def test_objects_that_are_recomputed_by_sampling():
    result = load_file("release_0_2_0", "result")
    estimate = load_pickle("release_0_2_0", "estimate")
    assert estimate.getValue() == result.computeEstimate(WRITER["SYSTEM_GOAL"]).getValue()
    lower, upper = result.computePredictionInterval(WRITER["POINTS"], 0.999)
    values = np.array(load_pickle("release_0_2_0", "posterior_draw")(WRITER["POINTS"]))
    assert np.all((np.array(lower) < values) & (values < np.array(upper)))
    sample = load_pickle("release_0_2_0", "random_vector").getSample(4000)
    assert_allclose(sample.computeMean(), load_file("release_0_2_0", "law").getMean(), rtol=0.1)


@pytest.mark.parametrize("release", DIRECTORIES)
def test_openturns_study(release, tmp_path):
    path = tmp_path / "study.xml"
    path.write_bytes(lzma.decompress((DIRECTORIES[release] / "study.xml.xz").read_bytes()))
    kinds = {"metamodel": ot.Function, "rosenblatt": ot.Function, "law": ot.Distribution}
    for _ in range(2):
        study, again = ot.Study(str(path)), ot.Study(str(path))
        study.load()
        for name, kind in (kinds | {"field_metamodel": ot.PointToFieldFunction}).items():
            study.fillObject(name, item := kind())
            assert_recorded_values(item, release, name)
            again.add(name, item)
        again.save()


@pytest.mark.parametrize(("release", "name"), list_stored(".study"))
def test_checkpoint_has_its_runs_and_pending_points(release, name, tmp_path):
    path = shutil.copy(DIRECTORIES[release] / f"{name}.study", tmp_path)
    assert_recorded_values(WRITER["create_study"](name, path), release, name)


@pytest.mark.slow
@pytest.mark.parametrize("source", ["checkpoint", "pickle"])
@pytest.mark.parametrize(("release", "name"), list_stored(".study"))
def test_study_resumes_without_repeating_a_run(release, name, source, tmp_path):
    path = shutil.copy(DIRECTORIES[release] / f"{name}.study", tmp_path)
    learner = WRITER["create_study"](name, path) if source == "checkpoint" else load_pickle(release, name)
    finished = np.array(learner.getResult().getInputSample())
    while len(x := learner.getPendingSample()) or len(x := learner.ask(15)):
        assert not (np.array(x)[:, None] == finished).all(axis=2).any()
        learner.tell(x, WRITER["simulate"](x))
    rows = np.array(learner.getResult().getInputSample())
    assert len(rows) == 59 and (rows[:, None] == finished).all(axis=2).any(axis=0).all()
    if source == "checkpoint":
        assert repr(WRITER["create_study"](name, path)) == repr(learner)


@pytest.mark.parametrize("release", DIRECTORIES)
def test_leaves_to_root_replays_requested_points(release):
    """It resumes by asking again from the start, so other draws would waste its runs."""
    replayed = WRITER["advance_study"](WRITER["create_study"]("leaves_to_root"))
    assert_allclose(replayed.getPendingSample(), EXPECTED[release]["leaves_to_root"][0])


def test_checkpoint_holds_no_class_of_the_learner(tmp_path, monkeypatch):
    learner = WRITER["advance_study"](WRITER["create_study"]("sequential", tmp_path / "study"))
    monkeypatch.setattr(ot_ttn, "__version__", "another")
    monkeypatch.setattr("ot_ttn.active.state.decode", None)  # its cache must not even be read
    resumed = WRITER["create_study"]("sequential", tmp_path / "study")
    assert resumed.getPendingSample() == learner.getPendingSample()
    assert resumed.getResult().getErrorEstimate()[0] < 0.5
    for event in learner._state.events:
        ot_ttn.records.encode(read_event(ot_ttn.records.encode(event)), split_record=None)  # no object is among them
