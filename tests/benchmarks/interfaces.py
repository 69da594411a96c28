"""The time of each call on a result, over that of the fit: `python tests/benchmarks/interfaces.py [CASE ...]`.

Each call is made on a result that was just loaded, so that none profits from what another has worked out.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import openturns as ot
from problems import CUBE, PROBLEMS, diffusion, iid
from regression import timed

import ot_ttn


def create_dependent_distribution(inputs):
    correlation = ot.CorrelationMatrix(0.5 ** np.abs(np.subtract.outer(range(inputs), range(inputs))))
    return ot.JointDistribution([CUBE] * inputs, ot.NormalCopula(correlation))


def evaluate_curves(x):
    t = np.linspace(0, 1, 200)
    return np.tanh(8 * (t - 0.3 - 0.1 * diffusion(x)[:, None] / diffusion(x).mean())) + t * x[:, [1]]


CASES = {  # the model, its distribution and the row count
    "small": (PROBLEMS["borehole"].model, PROBLEMS["borehole"].distribution, 100),
    "wide": (lambda x: np.exp(np.abs(x + 0.5).mean(axis=1) * 8), iid(CUBE, 50), 400),
    "dependent": (diffusion, create_dependent_distribution(20), 300),
    "field": (evaluate_curves, iid(CUBE, 10), 200),
}


def create_calls(distribution, y, directory):
    x, indices = distribution.getSample(10_000), ot_ttn.TreeTensorSobolIndices
    event = ot_ttn.Probability(ot.Greater(), float(np.quantile(y[:, 0], 0.99)))
    return {
        "10,000 values": lambda result: result.getMetaModel()(x),
        "100 gradients": lambda result: list(map(result.getMetaModel().gradient, x[:100])),
        "10,000 variances": lambda result: result.computePredictionVariance(x),
        "10,000 intervals": lambda result: result.computePredictionInterval(x),
        "10 draws at 10,000 points": lambda result: [draw(x) for draw in result.getMetaModelSample(10)],
        "Mean": lambda result: result.getMean(),
        "Its interval": lambda result: result.getMeanInterval(),
        "Total indices": lambda result: indices(result).getTotalOrderIndices(),
        "An index's interval": lambda result: indices(result).getSobolTotalIndexInterval(0),
        "Shapley effects": lambda result: indices(result).getShapleyEffects(),
        "Probability": lambda result: result.computeEstimate(event).getInterval(),
        "Quantile": lambda result: result.computeEstimate(ot_ttn.Quantile(0.99)).getInterval(),
        "Minimum": lambda result: result.computeEstimate(ot_ttn.Minimum()).getInterval(),
        "C": lambda result: result.export(directory / "model.c"),
        "ONNX": lambda result: result.export(directory / "model.onnx"),
        "Report": lambda result: result.writeReport(directory / "report.html"),
    }


def measure_case(model, distribution, rows, directory):
    """The seconds of the fit, and of each call."""
    ot.RandomGenerator.SetSeed(0)
    x = np.array(distribution.getSample(rows))
    y = model(x).reshape(rows, -1)
    algorithm = ot_ttn.TreeTensorAlgorithm(x, y, distribution, seed=0, progress=False)
    fit = timed(algorithm.run)[1]
    algorithm.getResult().save(path := directory / "result.ttn")
    return fit, {
        name: timed(call, ot_ttn.load(path))[1] for name, call in create_calls(distribution, y, directory).items()
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        for name in sys.argv[1:] or CASES:
            fit, seconds = measure_case(*CASES[name], Path(directory))
            print(f"\n{name}: the fit takes {fit:.1f} s\n\n| Call | Seconds | Over the fit |\n|---|---|---|")
            print(
                *(
                    f"| {call} | {call_seconds:.2f} | {call_seconds / fit:.1%} |"
                    for call, call_seconds in seconds.items()
                ),
                sep="\n",
            )
