"""Random tree functions on every kind of basis and tree."""

import numpy as np
import pytest
from scipy import stats

from ot_ttn.bases import Marginal, Multiwavelets, Polynomials, Splines
from ot_ttn.model import TreeFunction
from ot_ttn.tensor import Network, Tree

TREES = {
    "balanced": Tree.balanced(5),
    "linear": Tree.linear(5),
    "star": Tree.star(5),
    "mixed": Tree.from_nested([[3, 0, 4], [2, 1]]),
}


@pytest.fixture(scope="session")
def marginals():
    distributions = [stats.uniform(-1, 3), stats.lognorm(0.4), stats.norm(2, 3), stats.uniform(), stats.beta(2, 3)]
    return tuple(
        Marginal.continuous(distribution.pdf, distribution.cdf, distribution.ppf, *distribution.support())
        for distribution in distributions
    )


@pytest.fixture(scope="session")
def bases(marginals):
    """Input 3 is inactive."""
    families = [Splines(3, 1), Polynomials(3, "log"), Polynomials(2, "asinh"), Polynomials(0), Multiwavelets(1, 1)]
    return tuple(family.build(marginal) for family, marginal in zip(families, marginals, strict=True))


@pytest.fixture(scope="session")
def random_function():
    def build(bases, tree, seed=0, rank=3, outputs=3):
        rng = np.random.default_rng(seed)
        network = Network.random(tree, [len(basis) for basis in bases], rank, rng, outputs=2)
        return TreeFunction(tuple(bases), network, rng.normal(size=outputs), rng.normal(size=(2, outputs)))

    return build


@pytest.fixture(scope="session", params=TREES)
def function(request, bases, random_function):
    return random_function(bases, TREES[request.param])
