"""The accuracy of a learned distribution: marginal and joint exceedances, and quantiles of sums and maxima.

    python tests/benchmarks/exceedances.py development untouched copulas small --processes 2

A score is the mean size of the decimal logarithm of a probability over the truth, the ratio being clipped at 1,000
either way. The probabilities are 1e-2, 1e-3 and 1e-4. A quantile of a sum or a maximum is scored by its true
probability. All but the marginal probabilities come from draws, for every method alike.
"""

import argparse
import os
import pickle
from functools import cache
from multiprocessing import Pool
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OPENTURNS_NUM_THREADS"] = "1"

import numpy as np
import openturns as ot
from scipy import special

from ot_ttn import TreeTensorDistributionFactory

LEVELS, SIZES, DRAWS = np.array([1e-2, 1e-3, 1e-4]), (20, 100, 500, 5000), 300_000
MARGINALS = "Normal LogNormal Gumbel WeibullMin Gamma Beta Uniform Exponential Logistic Student Triangular"
COPULAS = "Independent Normal Clayton Gumbel Frank"


def build_correlation(size, value):
    return ot.CorrelationMatrix(np.where(np.eye(size), 1.0, value))


def joint(marginals, copula):
    return ot.JointDistribution(marginals, copula)


NORMAL, LOG_NORMAL, GUMBEL, WEIBULL = ot.Normal(10, 2), ot.LogNormal(0, 0.5), ot.Gumbel(1, 0), ot.WeibullMin(2, 1.6)
SUITES = {
    "development": {
        "normal": joint([NORMAL] * 4, ot.NormalCopula(build_correlation(4, 0.4))),
        "storm": joint([WEIBULL, GUMBEL], ot.GumbelCopula(2)),
        "strengths": joint([LOG_NORMAL, ot.Gamma(4, 1)], ot.ClaytonCopula(2)),
        "returns": joint([ot.Student(4.0)] * 3, ot.StudentCopula(4, build_correlation(3, 0.5))),
        "independent": joint([GUMBEL, LOG_NORMAL, ot.Beta(2, 5, 0, 1)], ot.IndependentCopula(3)),
        "regimes": ot.Mixture(
            [ot.Normal([0, 0], [1, 1]), ot.Normal([3, 2], [1.5, 1], build_correlation(2, 0.7))], [3, 1]
        ),
    },
    "untouched": {
        "frank": joint([ot.Logistic(0, 1), ot.Rayleigh(2)], ot.FrankCopula(6)),
        "floods": joint([ot.Frechet(1, 6), ot.GeneralizedExtremeValue(5, 1, -0.1)], ot.GumbelCopula(1.5)),
        "weak factor": joint([ot.LogNormal(1, 0.3)] * 8, ot.NormalCopula(build_correlation(8, 0.2))),
        "blocks": joint(
            [ot.Gamma(2, 1), NORMAL, ot.Triangular(0, 1, 4), WEIBULL],
            ot.BlockIndependentCopula([ot.GumbelCopula(3), ot.NormalCopula(build_correlation(2, 0.6))]),
        ),
        "shared scale": joint(
            [NORMAL, GUMBEL, ot.Exponential(), ot.Laplace()], ot.StudentCopula(6, build_correlation(4, 0.3))
        ),
        "shocks": ot.Mixture([joint([LOG_NORMAL] * 2, ot.ClaytonCopula(1)), ot.Normal([3, 3], [1, 1])], [0.95, 0.05]),
    },
}
TAIL_COPULAS = {
    "Gumbel": ot.GumbelCopula(2),
    "Clayton": ot.ClaytonCopula(2),
    "Student": ot.StudentCopula(4, build_correlation(2, 0.5)),
    "normal": ot.NormalCopula(build_correlation(2, 0.5)),
}
LIGHT_TAILED = [ot.Normal(), LOG_NORMAL, GUMBEL, WEIBULL, ot.Gamma(3, 1), ot.Uniform(), ot.Exponential()]


def select_by_bic(sample, names, suffix):
    fits = []
    for name in names.split():
        try:
            distribution = getattr(ot, name + suffix)().build(sample)
            fits.append((ot.FittingTest.BIC(sample, distribution, distribution.getParameterDimension()), distribution))
        except TypeError, RuntimeError:  # the family cannot hold these rows
            continue
    return min(fits, key=lambda fit: fit[0])[1]


def fit_parametric_marginals(x):
    return [select_by_bic(ot.Sample(column[:, None].copy()), MARGINALS, "Factory") for column in x.T]


def compute_quantiles(marginals, levels):
    scores = np.linspace(-5.2, 5.2, 300)
    tables = [np.ravel(marginal.computeQuantile(special.ndtr(scores))) for marginal in marginals]
    return np.transpose([np.interp(special.ndtri(u), scores, table) for u, table in zip(levels.T, tables, strict=True)])


def fit_parametric(x):
    """OpenTURNS' best marginals by BIC, with its best copula. Each method returns marginals and draws."""
    marginals, ranks = fit_parametric_marginals(x), (np.array(ot.Sample(x).rank()) + 1) / (len(x) + 1)
    return marginals, compute_quantiles(
        marginals, np.array(select_by_bic(ranks, COPULAS, "CopulaFactory").getSample(DRAWS))
    )


def fit_vine(x):
    """The same marginals, with pyvinecopulib's best vine of the usual pairs."""
    import pyvinecopulib as pv

    families = [
        getattr(pv.BicopFamily, name) for name in ("indep", "gaussian", "student", "clayton", "gumbel", "frank")
    ]
    copula = pv.Vinecop.from_data(pv.to_pseudo_obs(x), controls=pv.FitControlsVinecop(family_set=families))
    return (marginals := fit_parametric_marginals(x)), compute_quantiles(marginals, copula.sample(DRAWS, seeds=[0]))


def fit_package(x):
    distribution = TreeTensorDistributionFactory(seed=0, progress=False).build(x)
    return [distribution.getMarginal(k) for k in range(x.shape[1])], np.array(distribution.getSample(DRAWS))


METHODS = {"ot_ttn": fit_package, "parametric": fit_parametric, "vine": fit_vine}


def draw_rows(distribution, size, seed):
    ot.RandomGenerator.SetSeed(seed)
    if distribution.getClassName() == "Mixture":
        return np.array(distribution.getSample(size))
    return compute_quantiles(
        [distribution.getMarginal(k) for k in range(distribution.getDimension())],
        np.array(distribution.getCopula().getSample(size)),
    )


def compute_statistics(x, centre, scale):
    """Return the minimum of the first two standardised columns, then the sum and the maximum of all."""
    z = (x - centre) / scale
    return z[:, :2].min(axis=1), z.sum(axis=1), z.max(axis=1)


@cache
def compute_reference(suite, name):
    x = draw_rows(SUITES[suite][name], 4 * DRAWS, 12345)
    return x.mean(axis=0), x.std(axis=0), np.sort(compute_statistics(x, x.mean(axis=0), x.std(axis=0)))


def score_method(suite, name, size, seed, method):
    """For marginal exceedances, joint ones, sums and maxima."""
    distribution, (centre, scale, exact) = SUITES[suite][name], compute_reference(suite, name)
    marginals, sample = METHODS[method](draw_rows(distribution, size, seed))
    thresholds = [distribution.getMarginal(k).computeQuantile(LEVELS, True) for k in range(len(marginals))]
    probabilities = [[np.ravel(m.computeComplementaryCDF(at)) for m, at in zip(marginals, thresholds, strict=True)]]
    minima, *others = compute_statistics(sample, centre, scale)
    probabilities.append(np.mean(minima[:, None] > np.quantile(exact[0], 1 - LEVELS), axis=0))
    probabilities += [
        1 - e.searchsorted(np.quantile(s, 1 - LEVELS)) / len(e) for e, s in zip(exact[1:], others, strict=True)
    ]
    return [np.abs(np.log10(np.clip(np.divide(values, LEVELS), 1e-3, 1e3))).mean() for values in probabilities]


def compute_joint_ratio(name, side, seed):
    """The exceedance of two normal columns whose true value is 1e-4, in the upper or the lower corner."""
    from scipy import optimize

    distribution = joint([ot.Normal()] * 2, TAIL_COPULAS[name])

    def compute_corner_probability(distribution, t):
        return distribution.computeSurvivalFunction([t, t]) if side > 0 else distribution.computeCDF([-t, -t])

    threshold = optimize.brentq(lambda t: compute_corner_probability(distribution, t) - 1e-4, 1, 4)
    return (
        compute_corner_probability(
            TreeTensorDistributionFactory(seed=seed, progress=False).build(draw_rows(distribution, 500, seed)),
            threshold,
        )
        / 1e-4
    )


def compute_small_sample_tail(number, seed):
    distribution = LIGHT_TAILED[number]
    ot.RandomGenerator.SetSeed(seed)
    learned = TreeTensorDistributionFactory(progress=False).build(distribution.getSample(20))
    return learned.computeComplementaryCDF(distribution.computeQuantile(0.99))


def compare_methods(suite, pool, options):
    cached_scores = pickle.loads(options.peers.read_bytes()) if options.peers and options.peers.exists() else {}
    jobs = [
        (suite, n, size, s, m) for n in SUITES[suite] for size in SIZES for s in range(options.seeds) for m in METHODS
    ]
    missing = [job for job in jobs if job not in cached_scores]
    cached_scores |= zip(missing, pool.starmap(score_method, missing), strict=True)
    if options.peers:
        options.peers.write_bytes(
            pickle.dumps({job: value for job, value in cached_scores.items() if job[-1] != "ot_ttn"})
        )
    scores = np.reshape(
        [cached_scores[job] for job in jobs], (len(SUITES[suite]), len(SIZES), options.seeds, len(METHODS), 4)
    )
    print(f"\n{suite}: {' / '.join(METHODS)}\n\n| Rows | Marginal | Joint | Sum | Maximum |\n{'|---' * 5}|")
    for size, table in zip(SIZES, scores.mean(axis=(0, 2)), strict=True):
        print(f"| {size} |", " | ".join(" / ".join(f"{value:.2f}" for value in column) for column in table.T), "|")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="+", choices=[*SUITES, "copulas", "small"])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--processes", type=int, default=1)
    parser.add_argument("--peers", type=Path, help="a file that keeps the peers' scores")
    options = parser.parse_args()
    ot.Log.Show(ot.Log.NONE)
    with Pool(options.processes) as pool:
        for suite in filter(SUITES.get, options.parts):
            compare_methods(suite, pool, options)
        for name in TAIL_COPULAS if "copulas" in options.parts else ():
            ratios = [
                np.median(pool.starmap(compute_joint_ratio, [(name, side, s) for s in range(9)])) for side in (1, -1)
            ]
            print(f"{name} copula, 500 rows: {ratios[0]:.2f} of the truth above, {ratios[1]:.2f} below")
        for number, distribution in enumerate(LIGHT_TAILED) if "small" in options.parts else ():
            tails = pool.starmap(compute_small_sample_tail, [(number, seed) for seed in range(100)])
            label = f"{distribution.getClassName()}, 20 rows"
            print(f"{label}: a 1 % tail is at least {min(tails):.1e}, median {np.median(tails):.1e}")


if __name__ == "__main__":
    main()
