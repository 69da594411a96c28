"""How fast the metamodels of real simulators evaluate, beside chaos and kriging.

    python tests/benchmarks/evaluation.py DIRECTORY

DIRECTORY is that of `simulators.py`. Each time is the minimum of three calls on 10,000 points, on one thread.
"""

import sys
from pathlib import Path

import numpy as np
import simulators
from peers import gaussian_process, sparse_chaos
from regression import geometric_mean, timed

import ot_ttn


def measure_milliseconds(function, points):
    return 1000 * min(timed(function, points)[1] for _ in range(3))


def main(directory):
    print("| Problem | Ours (ms) | Chaos (ms) | Kriging (ms) | Speed-up |\n" + "|---" * 5 + "|")
    gains = []
    for name, simulator in simulators.read(directory).items():
        if simulator.is_field:
            continue
        (x, y, _, _), distribution = simulator.draw(0), simulator.distribution()
        algorithm = ot_ttn.TreeTensorAlgorithm(x, y, distribution, seed=0, progress=False)
        algorithm.run()
        sample = distribution.getSample(10_000)
        package = measure_milliseconds(algorithm.getResult().getMetaModel(), sample)
        chaos = measure_milliseconds(sparse_chaos(x, y, distribution), sample)
        kriging = measure_milliseconds(gaussian_process(x, y, distribution), np.array(sample))
        gains.append(min(chaos, kriging) / package)
        print(f"| {name} | {package:.1f} | {chaos:.1f} | {kriging:.1f} | {gains[-1]:.1f} |", flush=True)
    print(f"\nGeometric mean {geometric_mean(gains):.1f}; least {min(gains):.1f}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
