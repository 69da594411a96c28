"""Tree tensor networks for OpenTURNS."""

from ot_ttn.bases import Features as Features
from ot_ttn.bases import Multiwavelets as Multiwavelets
from ot_ttn.bases import Polynomials as Polynomials
from ot_ttn.bases import Splines as Splines
from ot_ttn.plugin.active.algorithm import ActiveTreeTensorAlgorithm as ActiveTreeTensorAlgorithm
from ot_ttn.plugin.active.experiment import OptimalSamplingExperiment as OptimalSamplingExperiment
from ot_ttn.plugin.distribution.distribution import TreeTensorDistribution as TreeTensorDistribution
from ot_ttn.plugin.distribution.factory import TreeTensorDistributionFactory as TreeTensorDistributionFactory
from ot_ttn.plugin.distribution.l2_density import estimate_l2_density as estimate_l2_density
from ot_ttn.plugin.metamodel.algorithm import TreeTensorAlgorithm as TreeTensorAlgorithm
from ot_ttn.plugin.metamodel.estimate import TreeTensorEstimate as TreeTensorEstimate
from ot_ttn.plugin.metamodel.goals import Maximum as Maximum
from ot_ttn.plugin.metamodel.goals import Minimum as Minimum
from ot_ttn.plugin.metamodel.goals import Probability as Probability
from ot_ttn.plugin.metamodel.goals import Quantile as Quantile
from ot_ttn.plugin.metamodel.result import TreeTensorResult as TreeTensorResult
from ot_ttn.plugin.metamodel.sobol import TreeTensorSobolIndices as TreeTensorSobolIndices
from ot_ttn.storage import load as load
from ot_ttn.storage import old_pickles as _old_pickles
from ot_ttn.tensor import Tree as Tree

__version__ = "0.2.0"

_old_pickles.register_old_names()


def __getattr__(name: str) -> type:
    """scikit-learn is optional, and slow to import."""
    if name != "TreeTensorRegressor":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from ot_ttn.plugin.regressor import TreeTensorRegressor

    return TreeTensorRegressor
