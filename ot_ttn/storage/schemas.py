"""The stored name and fields of each class that files hold. No other class can be written or read.

These names are the format. To rename an attribute, map its stored name to the new one; to change what is stored,
raise `files.VERSION` and add a migration.
"""

from typing import Any

from ot_ttn.bases import Basis, Map, Marginal
from ot_ttn.density.model.density import Atom, Density, Mixture
from ot_ttn.density.model.leaves import DiscreteLeaf, GaussianLeaf
from ot_ttn.density.model.maps import ColumnMap, Stretch
from ot_ttn.density.model.network import DensityNetwork
from ot_ttn.model import Surrogate, TreeFunction
from ot_ttn.model.alignment import Alignment
from ot_ttn.model.link import Link
from ot_ttn.model.moments import Moments
from ot_ttn.search.trial import Report, TrialRecord
from ot_ttn.tensor import Network, Tree
from ot_ttn.tensor.contraction import Factored


class Schema:
    """`fields` are stored under the names of their attributes, and `renamed` maps other stored names to theirs."""

    def __init__(self, kind: type, fields: str, **renamed: str) -> None:
        self.kind, self.attributes = kind, {name: name for name in fields.split()} | renamed


SCHEMAS = {
    "Tree": Schema(Tree, "children"),
    "Network": Schema(Network, "tree cores"),
    "Map": Schema(Map, "kind centre scale floor"),
    "Marginal": Schema(Marginal, "nodes weights edges levels lower upper"),
    "Basis": Schema(Basis, "name map breaks origins coefficients levels"),
    "TreeFunction": Schema(TreeFunction, "bases network offset loadings outer"),
    "Link": Schema(Link, "pole unit power lower upper", reach="saturation_threshold"),
    "Alignment": Schema(Alignment, "positions centre shapes link"),
    "Surrogate": Schema(Surrogate, "", parts="submodels"),
    "Moments": Schema(Moments, "mean factor"),
    "TrialRecord": Schema(TrialRecord, "place name seconds error"),
    "Report": Schema(Report, "trials timed_out"),
    "Stretch": Schema(Stretch, "knots slopes start"),
    "ColumnMap": Schema(ColumnMap, "stretch lower upper tails"),
    "GaussianLeaf": Schema(GaussianLeaf, "columns maps means covariances"),
    "DiscreteLeaf": Schema(DiscreteLeaf, "column levels"),
    "Factored": Schema(Factored, "factors"),
    "DensityNetwork": Schema(DensityNetwork, "tree leaves cores root"),
    "DensityMixture": Schema(Mixture, "weights networks"),
    "DensityAtom": Schema(Atom, "column value reach"),
    "DensityLaw": Schema(Density, "blocks atoms"),
}
_NAME_BY_CLASS = {schema.kind: name for name, schema in SCHEMAS.items()}


def split_record(item: Any) -> tuple[str, dict[str, Any]]:
    if type(item) not in _NAME_BY_CLASS:
        raise TypeError(f"a {type(item).__name__} has no schema and cannot be stored")
    name = _NAME_BY_CLASS[type(item)]
    return name, {stored: getattr(item, attribute) for stored, attribute in SCHEMAS[name].attributes.items()}


def build_record(name: str, fields: dict[str, Any]) -> Any:
    schema = SCHEMAS[name]
    return schema.kind(**{attribute: fields[stored] for stored, attribute in schema.attributes.items()})
