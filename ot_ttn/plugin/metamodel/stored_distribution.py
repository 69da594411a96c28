"""OpenTURNS distributions as serializable data, for saved files.

OpenTURNS' own files can hold pickles and formulas, so they are never used. A distribution is stored as the name of a
native class and its parameters, and only classes that take numbers and other distributions are ever built.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import openturns as ot

from ot_ttn.bases import Marginal
from ot_ttn.density import Density
from ot_ttn.plugin.distribution.callbacks import find_callbacks
from ot_ttn.plugin.distribution.distribution import TreeTensorDistribution
from ot_ttn.plugin.inputs.marginals import build_independent_distribution, get_class_name, get_copula, is_independent
from ot_ttn.plugin.inputs.training import APPROXIMATE, EXACT, LOST

# Distributions that are not set by a flat list of parameters, and the getters of their constructors' arguments.
_ARGUMENTS = {
    "BlockIndependentCopula": ("getCopulaCollection",),
    "BlockIndependentDistribution": ("getDistributionCollection",),
    "EmpiricalBernsteinCopula": ("getCopulaSample", "getBinNumber"),
    "FiniteDiscreteDistribution": ("getX", "getP"),
    "Histogram": ("getFirst", "getWidth", "getHeight"),
    "JointDistribution": ("getDistributionCollection", "getCore"),
    "KernelMixture": ("getKernel", "getBandwidth", "getInternalSample"),
    "Mixture": ("getDistributionCollection", "getWeights"),
    "SklarCopula": ("getDistribution",),
    "TruncatedDistribution": ("getDistribution", "getBounds"),
}
_WITHOUT_FACTORY = ("Epanechnikov", "IndependentCopula", "InverseChiSquare", "InverseGamma", "MinCopula")


def store_distribution(distribution: ot.Distribution, marginals: Sequence[Marginal]) -> tuple[Any, str]:
    """Return serializable data for `restore_distribution`, and its fidelity.

    A marginal that cannot be serialized is replaced by its table (APPROXIMATE), and such a copula is dropped (LOST).
    """
    if isinstance(distribution, TreeTensorDistribution):
        return distribution.law, EXACT
    has_independent_copula = is_independent(distribution)
    if not has_independent_copula and (stored_joint := _try_serialize(distribution)) is not None:
        return stored_joint, EXACT
    native_marginals = [_try_serialize(distribution.getMarginal(k)) for k in range(distribution.getDimension())]
    copula = _try_serialize(
        ot.IndependentCopula(len(native_marginals)) if has_independent_copula else get_copula(distribution)
    )
    stored_marginals = [
        native or _serialize(build_independent_distribution([marginal]).getMarginal(0))
        for native, marginal in zip(native_marginals, marginals, strict=True)
    ]
    if copula is None:
        return {"law": "JointDistribution", "arguments": (stored_marginals,)}, LOST
    fidelity = EXACT if all(native_marginals) else APPROXIMATE
    return {"law": "JointDistribution", "arguments": (stored_marginals, copula)}, fidelity


def restore_distribution(stored: Any, dimension: int) -> ot.Distribution:
    """Invert `store_distribution`. Raises ValueError unless the result has this `dimension`."""
    distribution = _deserialize(stored, dimension)
    if not isinstance(distribution, ot.Distribution) or distribution.getDimension() != dimension:
        raise ValueError(f"the stored distribution does not have dimension {dimension}")
    return distribution


def _try_serialize(distribution: Any) -> Any:
    """Return the serialized `distribution`, or None if it does not survive a round trip."""
    if distribution is None:
        return None
    try:
        stored = _serialize(distribution)
        rebuilt, extent = _deserialize(stored, distribution.getDimension()), distribution.getRange()
        low, high = np.array(extent.getLowerBound()), np.array(extent.getUpperBound())
        probes = low + (high - low) * np.random.default_rng(0).beta(8, 8, (8, len(low)))
        method_name = "computeCDF" if distribution.isDiscrete() else "computeLogPDF"
        expected, actual = [np.array(getattr(candidate, method_name)(probes)) for candidate in (distribution, rebuilt)]
    except RuntimeError, TypeError, ValueError:
        return None
    return stored if np.allclose(expected, actual, rtol=1e-9, atol=1e-12) else None


def _serialize(value: Any) -> Any:
    if isinstance(value, int | float):
        return value
    if isinstance(value, ot.Point | ot.Sample):
        return np.array(value)
    if isinstance(value, ot.Interval):
        finite = [list(map(bool, flags)) for flags in (value.getFiniteLowerBound(), value.getFiniteUpperBound())]
        return {"interval": (list(value.getLowerBound()), list(value.getUpperBound()), *finite)}
    if not hasattr(value, "computePDF"):
        return [_serialize(item) for item in value]
    distribution = ot.Distribution(value).getImplementation()
    name = get_class_name(distribution)
    if learned := find_callbacks(ot.Distribution(value)):
        return learned.density
    if name == "ParametrizedDistribution":
        return _serialize(distribution.getDistributionParameters().getDistribution())
    if name in _ARGUMENTS:
        return {
            "law": name,
            "arguments": tuple(_serialize(getattr(distribution, getter)()) for getter in _ARGUMENTS[name]),
        }
    _get_parametric_class(name)
    return {"law": name, "dimension": distribution.getDimension(), "parameters": np.array(distribution.getParameter())}


def _deserialize(stored: Any, max_dimension: int) -> Any:
    if isinstance(stored, int | float):
        return stored
    if isinstance(stored, np.ndarray):
        if not np.isfinite(stored).all():
            raise ValueError("the stored distribution has parameters that are not finite")
        return ot.Point(stored) if stored.ndim == 1 else ot.Sample(stored)
    if isinstance(stored, Density):
        return TreeTensorDistribution(stored, [f"X{k}" for k in range(stored.dimension)])
    if isinstance(stored, list):
        return [_deserialize(item, max_dimension) for item in stored]
    if "interval" in stored:
        return ot.Interval(*stored["interval"])
    if stored["law"] in _ARGUMENTS:
        arguments = [_deserialize(argument, max_dimension) for argument in stored["arguments"]]
        return ot.Distribution(getattr(ot, stored["law"])(*arguments))
    kind, dimension = _get_parametric_class(stored["law"]), stored["dimension"]
    if not 1 <= dimension <= max_dimension:
        raise ValueError(f"a part of the stored distribution has dimension {dimension}")
    distribution = kind()
    if distribution.getDimension() != dimension:
        constructor_arguments = {
            "Student": (3.0, dimension),
            "Dirichlet": ([1.0] * (dimension + 1),),
            "Dirac": ([0.0] * dimension,),
        }
        distribution = kind(*constructor_arguments.get(stored["law"], (dimension,)))
    if len(stored["parameters"]):
        distribution.setParameter(_deserialize(stored["parameters"], max_dimension))
    return ot.Distribution(distribution)


def _get_parametric_class(name: str) -> Any:
    kind = getattr(ot, name, None) if name in _WITHOUT_FACTORY or hasattr(ot, f"{name}Factory") else None
    if not (isinstance(kind, type) and issubclass(kind, ot.DistributionImplementation)):
        raise ValueError(f"{name!r} is not a distribution that is set by its parameters alone")
    return kind
