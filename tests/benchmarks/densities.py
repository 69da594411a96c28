"""Reference density problems, and the estimators a user would pick instead.

The score is the mean log-density on the test rows. Where the distribution is known, `exact - score` is the
Kullback-Leibler divergence.
"""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import openturns as ot
from scipy import stats

TEST_SIZE = 10_000
LogDensity = Callable[[np.ndarray], np.ndarray]
Split = tuple[np.ndarray, np.ndarray, float | None]  # training rows, test rows, exact score


def from_law(distribution: ot.Distribution, size: int) -> Callable[[int], Split]:
    def draw(seed: int) -> Split:
        ot.RandomGenerator.SetSeed(seed)
        rows = np.array(distribution.getSample(size + TEST_SIZE))
        exact = float(np.mean(distribution.computeLogPDF(rows[size:])))
        rows = rows[:, np.random.default_rng(1).permutation(rows.shape[1])]
        return rows[:size], rows[size:], exact

    return draw


def from_chain(step: Callable, dimension: int, size: int) -> Callable[[int], Split]:
    """A Markov chain: `step(previous)` gives the normal mean and standard deviation of the next variable."""

    def draw(seed: int) -> Split:
        noise = np.random.default_rng(seed).standard_normal((size + TEST_SIZE, dimension))
        rows, log_density = noise.copy(), stats.norm.logpdf(noise).sum(axis=1)
        for k in range(1, dimension):
            mean, std = step(rows[:, k - 1])
            rows[:, k] = mean + std * noise[:, k]
            log_density -= np.log(std)
        rows = rows[:, np.random.default_rng(1).permutation(dimension)]
        return rows[:size], rows[size:], float(log_density[size:].mean())

    return draw


def from_file(path: Path, size: int) -> Callable[[int], Split]:
    """Rounded values are spread over their rounding step, so that spikes on ties earn nothing."""

    def draw(seed: int) -> Split:
        rng = np.random.default_rng(seed)
        rows = np.unique(np.loadtxt(path, delimiter=",", skiprows=1), axis=0)
        steps = np.array([np.median(np.diff(np.unique(column))) for column in rows.T])
        rows = rng.permutation(rows + steps * rng.uniform(-0.5, 0.5, rows.shape))
        return rows[:size], rows[size:], None

    return draw


COVARIANCE = [
    [2, 0, 0.5, 1, 0, 0.5], [0, 1, 0, 0, 0.5, 0], [0.5, 0, 2, 0, 0, 1],
    [1, 0, 0, 3, 0, 0], [0, 0.5, 0, 0, 1, 0], [0.5, 0, 1, 0, 0, 2],
]  # fmt: skip
BLOCKS = ot.BlockIndependentCopula(
    [ot.ClaytonCopula(3), ot.GumbelCopula(2.5), ot.FrankCopula(8), ot.IndependentCopula(2)]
)
LOADS = [ot.LogNormal(0, 0.5), ot.Gumbel(1, 0), ot.WeibullMin(1, 2), ot.Beta(2, 5, 0, 1)] * 2
REGIMES = [
    ot.JointDistribution([ot.Gumbel(0.5 + 0.2 * ((j + k) % 3), 2.0 * ((j * k + j) % 4)) for k in range(10)])
    for j in range(4)
]

LAWS: dict[str, Callable[[int], Split]] = {
    "normal": from_law(ot.Normal([0] * 6, ot.CovarianceMatrix(COVARIANCE)), 10_000),
    "copula_blocks": from_law(ot.JointDistribution(LOADS, BLOCKS), 5000),
    "regimes": from_law(ot.Mixture(REGIMES), 5000),
    "wave_chain": from_chain(lambda t: (1.5 * np.cos(1.5 * t), 0.5 + 0 * t), 8, 10_000),
    "volatility_chain": from_chain(lambda t: (0.3 * t, 0.4 + np.abs(np.tanh(t))), 16, 10_000),
}
TABLES = {"buoy": ("den_buoy_44005.csv", 5000), "magic": ("den_magic_gamma.csv", 8000)}  # file, training rows


def kernel_smoothing(x: np.ndarray) -> LogDensity:
    distribution = ot.KernelSmoothing().build(x)
    return lambda points: np.log(np.maximum(np.ravel(distribution.computePDF(points)), 1e-300))


def gaussian_mixture(x: np.ndarray) -> LogDensity:
    """scikit-learn's full-covariance mixture, its size chosen on a fifth of the training rows."""
    from sklearn.mixture import GaussianMixture

    centre, scale = x.mean(0), x.std(0)
    z, cut = (x - centre) / scale, len(x) // 5
    count = max((1, 2, 4, 8, 16, 32, 64), key=lambda k: GaussianMixture(k, random_state=0).fit(z[cut:]).score(z[:cut]))
    mixture = GaussianMixture(count, n_init=3, random_state=0).fit(z)
    return lambda points: mixture.score_samples((points - centre) / scale) - np.log(scale).sum()


def vine_copula(x: np.ndarray) -> LogDensity:
    """pyvinecopulib with one-parameter and nonparametric pairs, on kernel marginals with 1 % of heavy tails."""
    import pyvinecopulib

    marginals = [
        ot.Mixture([ot.KernelSmoothing().build(c[:, None]), ot.Student(2, np.median(c), c.std())], [0.99, 0.01])
        for c in x.T.copy()
    ]

    def evaluate_marginals(method: str, points: np.ndarray) -> np.ndarray:
        return np.hstack([getattr(m, method)(c[:, None]) for m, c in zip(marginals, points.T.copy(), strict=True)])

    names = ("indep", "gaussian", "clayton", "gumbel", "frank", "tll")
    controls = pyvinecopulib.FitControlsVinecop(family_set=[getattr(pyvinecopulib.BicopFamily, n) for n in names])
    vine = pyvinecopulib.Vinecop.from_data(pyvinecopulib.to_pseudo_obs(x), controls=controls)
    return lambda points: (
        np.log(np.maximum(vine.pdf(evaluate_marginals("computeCDF", points)), 1e-300))
        + np.log(evaluate_marginals("computePDF", points)).sum(axis=1)
    )


DENSITY_PEERS = {"kernel_smoothing": kernel_smoothing, "gaussian_mixture": gaussian_mixture, "vine_copula": vine_copula}
