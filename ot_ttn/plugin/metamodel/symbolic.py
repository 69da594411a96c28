"""A surrogate as an `ot.SymbolicFunction`: Horner's rule on the leaves, then one sum per entry of each message."""

import itertools
import re
from collections.abc import Iterable, Sequence

import numpy as np
import openturns as ot

from ot_ttn.arrays import Array
from ot_ttn.bases import Basis, Map
from ot_ttn.model import Surrogate, TreeFunction
from ot_ttn.model.alignment import B_SPLINE, Alignment
from ot_ttn.model.link import SATURATION_MARGIN, Link

MAX_COEFFICIENTS = 500_000
_VARIABLE_PREFIX = "ttn_"  # starts the names of the formula's own variables


def build_symbolic_function(surrogate: Surrogate, inputs: Sequence[str], outputs: Sequence[str]) -> ot.SymbolicFunction:
    """One formula per output: OpenTURNS can share variables between outputs, but cannot read such a function back.

    The user's names are the formula's variables only if all are valid identifiers. Otherwise they are its description.
    """
    pruned_submodels = [submodel.condition_on_inputs(submodel.active_inputs) for submodel in surrogate.submodels]
    size = sum(
        submodel.outputs * (submodel.network.complexity + sum(leaf.coefficients.size for leaf in submodel.leaves))
        for submodel in pruned_submodels
    )
    if size > MAX_COEFFICIENTS:
        raise ValueError(f"the formulas would hold {size:,} coefficients; the limit is {MAX_COEFFICIENTS:,}")
    are_names_valid = len({name.lower() for name in inputs}) == len(inputs) and all(map(_is_valid_identifier, inputs))
    variables = list(inputs) if are_names_valid else [f"x{k}" for k in range(len(inputs))]
    formulas = []
    for submodel, original in zip(pruned_submodels, surrogate.submodels, strict=True):
        formulas += _FormulaBuilder().build_formulas(submodel, [variables[k] for k in original.active_inputs])
    function = ot.SymbolicFunction(variables, formulas)
    function.setDescription([*inputs, *outputs])
    # OpenTURNS cannot differentiate such formulas, and its default steps ignore the inputs' units.
    scales = np.min([[abs(basis.map.scale) for basis in submodel.bases] for submodel in surrogate.submodels], axis=0)
    function.setGradient(ot.CenteredFiniteDifferenceGradient(1e-5 * scales, function.getEvaluation()))
    function.setHessian(ot.CenteredFiniteDifferenceHessian(1e-4 * scales, function.getEvaluation()))
    return function


def _is_valid_identifier(name: str) -> bool:
    """Return whether a name is one word that the parser does not reserve."""
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name) or name.lower().startswith(_VARIABLE_PREFIX):
        return False
    try:
        return bool(ot.SymbolicFunction([name], [name])([0.25])[0] == 0.25)
    except RuntimeError, TypeError:
        return False


class _FormulaBuilder:
    def __init__(self) -> None:
        self._lines: list[str] = []

    def build_formulas(self, submodel: TreeFunction, variables: Sequence[str]) -> list[str]:
        """Return for each output the statements that compute the messages, then its value."""
        messages = [self._emit_leaf(leaf, x) for leaf, x in zip(submodel.leaves, variables, strict=True)]
        for node in submodel.network.tree.interior:
            child_messages = [messages[child] for child in submodel.network.tree.children[node]]
            products = [self._assign_variable("*".join(factors)) for factors in itertools.product(*child_messages)]
            columns = submodel.network.cores[node].reshape(len(products), -1).T
            messages.append([self._assign_variable(_format_linear_combination(column, products)) for column in columns])
        pairs = zip(submodel.offset, submodel.loadings.T, strict=True)
        values = [
            f"{_format_number(offset)}+{_format_linear_combination(column, messages[-1])}" for offset, column in pairs
        ]
        if isinstance(submodel.outer, Link):
            values = [self._emit_link(submodel.outer, self._assign_variable(values[0]))]
        elif submodel.outer is not None:
            values = self._emit_alignment(submodel.outer, [self._assign_variable(value) for value in values])
        statements = " ".join(self._lines)
        return [f"{statements} {value}" for value in values]

    def _emit_link(self, link: Link, t: str) -> str:
        power, is_saturating = _format_number(link.power), np.isfinite(link.saturation_start)
        inside = self._assign_variable(f"min({t},{_format_number(link.saturation_start)})") if is_saturating else t
        base = f"1+{power}*{inside}"
        distance = f"if({base}>0,exp(log({base})/{power}),0)" if link.power else f"exp({inside})"
        if is_saturating:
            distance += f"*(1+{SATURATION_MARGIN}*tanh(({t}-{inside})*{_format_number(link.saturation_rate)}))"
        y = f"{_format_number(link.pole)}+{_format_number(link.unit)}*{distance}"
        for name, bound in (("max", link.lower), ("min", link.upper)):
            y = f"{name}({y},{_format_number(bound)})" if np.isfinite(bound) else y
        return y

    def _emit_alignment(self, alignment: Alignment, values: Sequence[str]) -> list[str]:
        """Each shape is a table of knots, from which an output reads the four nearest."""
        (s, *coefficients), tables = values, list[str]()
        s = s if alignment.link is None else self._assign_variable(self._emit_link(alignment.link, s))
        for shape in np.pad(alignment.shapes, ((0, 0), (3, 3)), "edge"):
            tables.append(f"{_VARIABLE_PREFIX}{len(self._lines)}")
            self._lines.append(f"var {tables[-1]}[{len(shape)}] := {{{','.join(map(_format_number, shape))}}};")
        abscissa, cell, fraction = (f"{_VARIABLE_PREFIX}{name}" for name in ("abscissa", "cell", "fraction"))
        knots = (
            "+".join(f"{c}*{table}[{cell}+{k}]" for c, table in zip(["1", *coefficients], tables, strict=True))
            for k in range(4)
        )
        curve = "+".join(
            f"({_format_horner(weights, fraction)})*({knot})" for weights, knot in zip(B_SPLINE.T, knots, strict=True)
        )
        formulas = []
        for position in alignment.positions:
            centre = alignment.centre
            warped = (
                f"{_format_number(position)}-{s}"
                if centre is None
                else f"{_format_number(centre)}+{_format_number(position - centre)}*exp(-clamp(-30,{s},30))"
            )
            formulas.append(
                f"var {abscissa} := clamp(0,{warped}+2,{alignment.shapes.shape[1] + 2}); "
                f"var {cell} := floor({abscissa}); var {fraction} := {abscissa}-{cell}; {curve}"
            )
        return formulas

    def _assign_variable(self, expression: str) -> str:
        name = f"{_VARIABLE_PREFIX}{len(self._lines)}"
        self._lines.append(f"var {name} := {expression};")
        return name

    def _emit_leaf(self, leaf: Basis, x: str) -> list[str]:
        t = self._emit_map(leaf.map, x)
        s = self._assign_variable(
            f"{t}-{_format_piecewise(t, leaf.breaks, [_format_number(origin) for origin in leaf.origins])}"
        )
        return [
            self._assign_variable(_format_piecewise(t, leaf.breaks, [_format_horner(powers, s) for powers in cells]))
            for cells in leaf.coefficients
        ]

    def _emit_map(self, mapping: Map, x: str) -> str:
        u = self._assign_variable(f"({x}-{_format_number(mapping.centre)})/{_format_number(mapping.scale)}")
        if mapping.kind == "affine":
            return u
        if mapping.kind == "asinh":  # ExprTk's own asinh loses digits below zero
            return self._assign_variable(f"sgn({u})*asinh(abs({u}))")
        floor = _format_number(mapping.floor)
        negative_part = self._assign_variable(f"min({u}/{floor}-1,0)")
        return self._assign_variable(f"log(max({u},{floor}))+2*{negative_part}+1-exp({negative_part})")


def _format_number(value: float) -> str:
    return f"({float(value)!r})"


def _format_horner(coefficients: Array, s: str) -> str:
    terms = [_format_number(coefficient) for coefficient in coefficients]
    return f"+{s}*(".join(terms) + ")" * (len(terms) - 1)


def _format_linear_combination(coefficients: Iterable[float], terms: Sequence[str]) -> str:
    """The sum goes through ExprTk's `sum`, as a long chain of additions would pass its limit on depth."""
    products = [f"{_format_number(factor)}*{term}" for factor, term in zip(coefficients, terms, strict=True) if factor]
    return f"sum({','.join(products)})" if products else "0"


def _format_piecewise(t: str, breaks: Array, expressions: Sequence[str]) -> str:
    """Select the expression of the cell that holds t, by bisection."""
    if not len(breaks):
        return expressions[0]
    middle = len(breaks) // 2
    left = _format_piecewise(t, breaks[:middle], expressions[: middle + 1])
    right = _format_piecewise(t, breaks[middle + 1 :], expressions[middle + 1 :])
    return f"if({t}<{_format_number(breaks[middle])},{left},{right})"
