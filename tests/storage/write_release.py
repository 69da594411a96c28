"""Store one small object of each kind in a new directory, with the values that it returns. Run it once a release:

    python tests/storage/write_release.py tests/storage/release_0_2_0

The files are never written again. `test_releases.py` opens them, and compares those values.
"""

import json
import lzma
import os
import pickle
import sys
from pathlib import Path

import numpy as np
import openturns as ot
import pandas as pd

import ot_ttn

POINTS = [[0.3, 1.1], [0.9, 2.5]]
SYSTEM_GOAL = ot_ttn.Probability(ot.Greater(), 6.0) | ot_ttn.Probability(ot.LessOrEqual(), 0.6)
STUDY_OPTIONS = {
    "sequential": {"strategy": "sequential"},
    "leaves_to_root": {"strategy": "leaves_to_root"},
    "probability_study": {"goal": SYSTEM_GOAL},
    "minimum_study": {"goal": ot_ttn.Minimum()},
}


def create_distribution():
    distribution = ot.JointDistribution([ot.Uniform(0, 1), ot.LogNormal(0.3, 0.4)])
    distribution.setDescription(["width", "débit"])
    return distribution


def simulate(x):
    x = np.asarray(x)
    return (np.exp(x[:, 0]) * x[:, 1] + 0.1 * np.sin(9 * x[:, 0] * x[:, 1]))[:, None]


def create_study(name, checkpoint=None):
    return ot_ttn.ActiveTreeTensorAlgorithm(
        None, create_distribution(), budget=60, seed=5, checkpoint=checkpoint, **STUDY_OPTIONS[name]
    )


def advance_study(study):
    """Return `study` after four batches, with one failed run and three pending points."""
    for batch in range(4):
        x = np.array(study.ask(8))
        y = simulate(x)
        y[0] = np.nan if batch == 1 else y[0]
        told = slice(-3 if batch == 3 else None)
        study.tell(x[told], y[told])
    return study


def to_lists(*values):
    return [np.array(value).tolist() for value in values]


def get_points(item):
    """Return two valid input rows for a result, a function or a distribution."""
    if isinstance(item, ot_ttn.TreeTensorResult):
        item = item.getMetaModel()
    names = item.getDescription() if isinstance(item, ot.Distribution) else item.getInputDescription()
    points = np.array([[*point, 1.0] for point in POINTS])[:, : len(names)]
    points[:, [name == "material" for name in names]] = 1.0
    return points.tolist()


def read_values(item):
    """Return what a user can read from `item`, as nested lists and text."""
    if isinstance(item, ot_ttn.TreeTensorResult):
        points = get_points(item)
        statistics = item.getErrorEstimate(), item.getMean(), item.getCovariance(), item.getErrorHistory()
        rows = item.getInputSample(), item.getOutputSample(), item.getWeights(), item.getLeftOutRows()
        validation = item.getValidation().computeR2Score(), *item.computePredictionInterval(points, 0.9)
        distribution = item.getDistribution().getMean(), item.getDistribution().computeCDF(points)
        values = to_lists(*statistics, *rows, *validation, *distribution)
        return [read_values(item.getMetaModel()), *values, item.getSeed()]
    if isinstance(item, ot_ttn.TreeTensorSobolIndices):
        interval = item.getSobolTotalIndexInterval(0)
        return to_lists(item.getShapleyEffects(), interval.getLowerBound(), interval.getUpperBound())
    if isinstance(item, ot_ttn.ActiveTreeTensorAlgorithm):
        return [*to_lists(item.getPendingSample(), item.getFailedSample()), item.getFailureMessages(), repr(item)]
    if isinstance(item, ot_ttn.TreeTensorAlgorithm):
        return [repr(item), read_values(item.getResult())]
    if isinstance(item, ot_ttn.TreeTensorRegressor):
        return [repr(item), *to_lists(*item.predict(POINTS, return_std=True))]
    if isinstance(item, ot_ttn.OptimalSamplingExperiment):
        return [repr(item), *to_lists(*item.generateWithWeights())]
    if isinstance(item, ot_ttn.TreeTensorDistributionFactory):
        return [repr(item), len(item.getReport().trials)]
    if isinstance(item, ot_ttn.Probability | ot_ttn.Quantile | ot_ttn.Maximum):
        return [type(item).__name__, repr(item)]
    if isinstance(item, ot.Distribution):
        points = get_points(item)
        return [
            list(item.getDescription()),
            *to_lists(item.computePDF(points), item.computeCDF(points), item.getMean()),
        ]
    point = get_points(item)[0]
    gradients = [item.gradient(point)] if isinstance(item, ot.Function) else []
    return [list(item.getInputDescription()), list(item.getOutputDescription()), *to_lists(item(point), *gradients)]


def fit(*arguments, **keywords):
    algorithm = ot_ttn.TreeTensorAlgorithm(*arguments, seed=1, **keywords)
    algorithm.run()
    return algorithm


def fit_special_results(x):
    """Return one result for each kind of model or of training data. `x` has shape (30, 2)."""
    distribution, y = create_distribution(), simulate(x)
    more_x = np.array(distribution.getSample(70))
    a, b = more_x.T
    frame = pd.DataFrame({"width": x[:, 0], "material": np.resize(["steel", "oak", "béton"], 30)})
    fronts = b[:40, None] * np.tanh((np.linspace(0, 1, 24) - 0.25 - 0.5 * a[:40, None]) / 0.05)
    ripples = 0.9 * np.cos(9 * x[:, :1] * x[:, 1:]) * x[:, ::-1]
    gradients = np.ma.masked_array(np.exp(x[:, :1]) * x[:, ::-1] ** [1, 0] + ripples, np.eye(30, 2))
    two_outputs = np.where(np.eye(30, 2), np.nan, np.column_stack([y, x[:, 0] - x[:, 1]]))
    dependent = ot.JointDistribution(distribution.getDistributionCollection(), ot.ClaytonCopula(2))
    dependent_x = dependent.getSample(30)
    algorithms = {
        "link": fit(more_x, 10 ** (4 * a + 3 * a * np.tanh(b) + np.abs(a - b / 4)), distribution),
        "censored": fit(more_x, np.maximum(a + a * b - 1, 0) ** 2, distribution),
        "labels": fit(frame, np.exp(x[:, 0]) * np.resize([1, 3, 2], 30)),
        "aligned": fit(more_x[:40], ot.ProcessSample(ot.RegularGrid(0, 1, 24), fronts[..., None]), distribution),
        "gradients": fit(x, y, distribution, gradients=gradients),
        "coarse": fit(x[:12], y[:12], distribution, coarse=(more_x, 0.9 * np.exp(a) * b)),
        "missing_values": fit(x, np.isfinite(two_outputs), two_outputs, distribution, max_rank=2),
        "dependent": fit(dependent_x, simulate(dependent_x), dependent, max_rank=2),
    }
    results = {name: algorithm.getResult() for name, algorithm in algorithms.items()}
    results["probability_result"] = advance_study(create_study("probability_study")).getResult()
    results["labelled_distribution"] = ot_ttn.TreeTensorDistributionFactory(seed=2).build(frame)
    return results, algorithms


def main():
    ot.RandomGenerator.SetSeed(0)
    distribution = create_distribution()
    x = np.array(distribution.getSample(30))
    algorithm = fit(x, np.arange(30.0) % 7, simulate(x), distribution, max_degree=4, max_rank=2)
    result = algorithm.getResult()
    levels = np.column_stack([np.arange(60) % 15 / 14, np.resize(x[:, 1], 60) + np.arange(60) / 100])
    inferred = fit(levels, simulate(levels), max_degree=3, max_rank=2).getResult()
    curves = [[[a + b * t * t] for t in range(6)] for a, b in x]
    field = fit(x, ot.ProcessSample(ot.RegularGrid(0, 1, 6), curves), distribution).getResult()
    measured = ot.Sample(np.column_stack([x[:, 0], x.sum(axis=1), x[:, 0] > 0.5]))
    measured.setDescription(["wave", "surge", "storm"])
    factory = ot_ttn.TreeTensorDistributionFactory(seed=2, bounds=ot.Interval([0] * 3, [1, 50, 1]))
    learned = factory.build(measured)
    basis = ot.OrthogonalProductPolynomialFactory([ot.Uniform()] * 2)
    special_results, special_algorithms = fit_special_results(x)

    saved = {"result": result, "inferred": inferred, "field": field, "law": learned} | special_results
    studied = {"metamodel": result.getMetaModel(), "law": learned, "rosenblatt": learned.getInverseRosenblattFunction()}
    studied["field_metamodel"] = field.getFieldMetaModel()
    pickled = saved | studied | {"algorithm": algorithm, "factory": factory}
    pickled |= {f"{name}_algorithm": special_algorithms[name] for name in ("gradients", "coarse")}
    pickled["labels_metamodel"] = special_results["labels"].getMetaModel()
    pickled["indices"] = ot_ttn.TreeTensorSobolIndices(result)
    pickled["experiment"] = ot_ttn.OptimalSamplingExperiment((basis, 3), 9, seed=0)
    pickled["l2_density"] = ot_ttn.estimate_l2_density(x, distribution, basis=ot_ttn.Polynomials(2), seed=0)
    pickled["regressor"] = ot_ttn.TreeTensorRegressor(max_rank=2, random_state=0).fit(x, simulate(x)[:, 0])
    pickled |= {"probability": SYSTEM_GOAL, "quantile": ot_ttn.Quantile(0.99), "maximum": ot_ttn.Maximum("y0")}
    pickled |= {name: advance_study(create_study(name)) for name in STUDY_OPTIONS}
    model = ot.SymbolicFunction(["wave", "surge"], ["wave * surge"])
    pickled["with_model"] = ot_ttn.ActiveTreeTensorAlgorithm(model, learned.getMarginal([0, 1]), budget=12, seed=1)
    pickled["with_model"].ask(3)
    # These are recomputed by sampling when they are loaded, so their values are not stored.
    sampled = {
        "estimate": result.computeEstimate(SYSTEM_GOAL),
        "posterior_draw": result.getMetaModelSample(2)[1],
        "random_vector": learned.getRandomVector(),
    }

    for name in STUDY_OPTIONS:
        advance_study(create_study(name, f"{name}.study"))
    for name, item in saved.items():
        item.save(f"{name}.ttn")
    for name, item in (pickled | sampled).items():
        Path(f"{name}.pickle").write_bytes(pickle.dumps(item))
    study = ot.Study("study.xml")
    for name, item in studied.items():
        study.add(name, item)
    study.save()
    Path("study.xml.xz").write_bytes(lzma.compress(Path("study.xml").read_bytes()))
    for path in [Path("study.xml"), *Path().glob(".*.lock")]:
        path.unlink()
    with open("answers.json", "w", encoding="utf-8") as file:
        json.dump({name: read_values(item) for name, item in pickled.items()}, file)


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    main()
