"""A surrogate as an ONNX graph from x (rows, inputs) to y (rows, outputs), in double precision."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from ot_ttn.bases import Basis, Map
from ot_ttn.data.columns import LEVEL_RELATIVE_TOLERANCE
from ot_ttn.model import Surrogate, TreeFunction
from ot_ttn.model.alignment import B_SPLINE, Alignment
from ot_ttn.model.link import SATURATION_MARGIN, Link

_OPSET, _IR_VERSION = 17, 8  # old enough for any runtime in use


def generate_onnx_model(
    surrogate: Surrogate,
    inputs: Sequence[str],
    outputs: Sequence[str],
    labels: Mapping[str, Sequence[str]],
    levels: Mapping[int, Sequence[float]],
) -> bytes:
    """Return the serialized model. The names and the labels are stored in its metadata, as JSON.

    `levels` has the valid values of each unordered input, by index.
    A row of y is NaN if an input is NaN, infinite or not one of its levels, or if the evaluation overflows.
    """
    graph = _GraphBuilder()
    graph.require_finite("x")
    for index, values in levels.items():
        graph.require_level(index, values)
    graph.set_output(graph("Concat", *(graph.add_submodel(submodel) for submodel in surrogate.submodels), axis=1))
    x, y = (
        helper.make_tensor_value_info(name, TensorProto.DOUBLE, ["rows", len(columns)])
        for name, columns in (("x", inputs), ("y", outputs))
    )
    model = helper.make_model(
        helper.make_graph(graph.nodes, "metamodel", [x], [y], graph.constants),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="ot_ttn",
    )
    metadata = {"input_names": inputs, "output_names": outputs, "labels": labels}
    helper.set_model_props(model, {key: json.dumps(value) for key, value in metadata.items()})
    return model.SerializeToString()


class _GraphBuilder:
    """Accumulates ONNX nodes. Values are names of tensors whose first axis is the rows."""

    def __init__(self) -> None:
        self.nodes, self.constants = list[Any](), list[Any]()
        self._conditions: list[str] = []  # boolean tensors (rows, any), all true in a valid row

    def __call__(self, operator: str, *operands: Any, **attributes: Any) -> str:
        """Add a node. Operands that are not names become constants."""
        names = []
        for operand in operands:
            names.append(operand if isinstance(operand, str) else f"c{len(self.constants)}")
            if not isinstance(operand, str):
                self.constants.append(numpy_helper.from_array(np.array(operand), names[-1]))
        self.nodes.append(helper.make_node(operator, names, [f"v{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def require_finite(self, values: str) -> str:
        """Invalidate each row in which `values` (rows, any) has NaN or infinity. Returns `values`."""
        self._conditions.append(self("Less", self("Abs", values), np.inf))
        return values

    def require_level(self, column: int, levels: Sequence[float]) -> None:
        """Invalidate each row in which this `column` of x is not one of the `levels`."""
        op, values = self, np.array(levels, dtype=float)
        distances = op("Abs", op("Sub", op("Gather", "x", [column], axis=1), values))
        matches = op(
            "Cast", op("LessOrEqual", distances, LEVEL_RELATIVE_TOLERANCE * np.abs(values)), to=TensorProto.INT64
        )
        self._conditions.append(op("Greater", op("ReduceSum", matches, [1]), 0))

    def set_output(self, values: str) -> None:
        """Define y as `values` (rows, outputs), with NaN in the invalid rows."""
        op = self
        op.require_finite(values)
        violations = op("Cast", op("Not", op("Concat", *self._conditions, axis=1)), to=TensorProto.INT64)
        is_valid = op("Equal", op("ReduceSum", violations, [1]), 0)
        self.nodes.append(helper.make_node("Identity", [op("Where", is_valid, values, np.nan)], ["y"]))

    def add_submodel(self, submodel: TreeFunction) -> str:
        op, compact = self, submodel.compact
        up = [
            self._add_leaf(leaf, op("Gather", "x", [k], axis=1))
            for leaf, k in zip(compact.leaves, submodel.active_inputs, strict=True)
        ]
        for node in compact.network.tree.interior:
            core, (left, right) = compact.network.cores[node], compact.network.tree.children[node]
            products = op("Mul", op("Unsqueeze", up[left], [2]), op("Unsqueeze", up[right], [1]))
            up.append(op("MatMul", op("Flatten", products), core.reshape(-1, core.shape[-1])))
        inner = op.require_finite(op("Add", op("MatMul", up[-1], compact.loadings), compact.offset))
        return (
            self._add_alignment(compact.outer, inner)
            if isinstance(compact.outer, Alignment)
            else self._add_link(compact.outer, inner)
        )

    def _add_leaf(self, leaf: Basis, x: str) -> str:
        op, t = self, self.require_finite(self._add_map(leaf.map, x))
        is_past_break = op("Cast", op("GreaterOrEqual", t, np.append(leaf.breaks, np.inf)), to=TensorProto.INT64)
        cells = op("Min", op("ReduceSum", is_past_break, [1], keepdims=0), len(leaf.breaks))
        # Unused powers get the exponent 0: they would overflow in the unbounded cells, and 0 * inf is NaN.
        exponents = np.arange(float(leaf.coefficients.shape[-1])) * leaf.coefficients.any(axis=0)
        powers = op("Pow", op("Sub", t, op("Gather", leaf.origins[:, None], cells)), op("Gather", exponents, cells))
        return op(
            "Flatten",
            op("MatMul", op("Unsqueeze", powers, [1]), op("Gather", leaf.coefficients.transpose(1, 2, 0), cells)),
        )

    def _add_map(self, mapping: Map, x: str) -> str:
        op = self
        u = op("Div", op("Sub", x, float(mapping.centre)), float(mapping.scale))
        if mapping.kind == "affine":
            return u
        if mapping.kind == "asinh":
            magnitude = op("Min", op("Abs", u), 1e150)  # its square is finite; past it, asinh grows as the logarithm
            asinh = op("Log", op("Add", magnitude, op("Sqrt", op("Add", op("Mul", magnitude, magnitude), 1.0))))
            excess = op("Log", op("Max", op("Div", op("Abs", u), 1e150), 1.0))
            return op("Mul", op("Sign", u), op("Add", asinh, excess))
        below = op("Min", op("Sub", op("Div", u, float(mapping.floor)), 1.0), 0.0)
        linear_extension = op("Sub", op("Add", op("Mul", below, 2.0), 1.0), op("Exp", below))
        return op("Add", op("Log", op("Max", u, float(mapping.floor))), linear_extension)

    def _add_link(self, link: Link | None, t: str) -> str:
        if link is None:
            return t
        op, clipped = self, self("Min", t, link.saturation_start)
        logarithm = clipped
        if link.power:  # ONNX has no log1p, and a power may be within round-off of 0
            step = op("Max", op("Mul", clipped, float(link.power)), -1.0)
            base = op("Add", step, 1.0)
            rounding_error = op("Div", op("Sub", step, op("Sub", base, 1.0)), op("Max", base, 1e-300))
            logarithm = op("Div", op("Add", op("Log", base), rounding_error), float(link.power))
        factor = op(
            "Add", op("Mul", op("Tanh", op("Mul", op("Sub", t, clipped), link.saturation_rate)), SATURATION_MARGIN), 1.0
        )
        y = op("Add", op("Mul", op("Mul", op("Exp", logarithm), factor), float(link.unit)), float(link.pole))
        return op("Min", op("Max", y, float(link.lower)), float(link.upper))

    def _add_alignment(self, alignment: Alignment, inner: str) -> str:
        op, shapes = self, np.pad(alignment.shapes, ((0, 0), (3, 3)), "edge")
        s, centre = self._add_link(alignment.link, op("Gather", inner, [0], axis=1)), alignment.centre
        op.require_finite(s)
        if centre is None:
            positions = op("Sub", alignment.positions + 2, s)
        else:
            stretch = op("Exp", op("Neg", op("Min", op("Max", s, -30.0), 30.0)))
            positions = op("Add", op("Mul", alignment.positions - centre, stretch), centre + 2.0)
        # Max would propagate NaN, and an index out of bounds fails the call for all rows.
        positions = op("Min", op("Where", op("Greater", positions, 0.0), positions, 0.0), shapes.shape[1] - 4.0)
        cells = op("Cast", positions, to=TensorProto.INT64)
        fractions = op("Unsqueeze", op("Sub", positions, op("Cast", cells, to=TensorProto.DOUBLE)), [2])
        knots = op("Add", op("MatMul", inner, shapes * (np.arange(len(shapes)) > 0)[:, None]), shapes[0])
        local_coefficients = op(
            "GatherElements", knots, op("Flatten", op("Add", op("Unsqueeze", cells, [2]), np.arange(4))), axis=1
        )
        weights = op("MatMul", op("Pow", fractions, np.arange(4.0)), B_SPLINE)
        return op(
            "ReduceSum", op("Mul", weights, op("Reshape", local_coefficients, op("Shape", weights))), [2], keepdims=0
        )
