"""A surrogate as one C99 file: the routines of `runtime.c`, the coefficients as tables, and a call for each node."""

import re
from collections.abc import Mapping, Sequence
from importlib import resources

import numpy as np

from ot_ttn.arrays import Array
from ot_ttn.data.columns import LEVEL_RELATIVE_TOLERANCE
from ot_ttn.model import Surrogate, TreeFunction
from ot_ttn.model.alignment import Alignment
from ot_ttn.model.link import Link

_HEADER = """/* A metamodel exported by ot_ttn. It is C99 and C++, needs only the maths library, and is thread-safe.

   {prefix}_value maps {input_count} inputs to {output_count} outputs.
   {prefix}_gradient writes the derivative of output o by input i to gradient[i * {output_count} + o].
   Both write only NaN if an input is NaN, infinite or not one of its levels, or if the evaluation overflows. */

#ifdef __cplusplus
extern "C" {{
#endif
void {prefix}_value(const double *x, double *y);
void {prefix}_gradient(const double *x, double *gradient);
extern const int {prefix}_inputs, {prefix}_outputs;
extern const char *const {string_tables};
#ifdef __cplusplus
}}
#endif
"""

_ENTRY_POINTS = """const int {prefix}_inputs = {input_count}, {prefix}_outputs = {output_count};

void {prefix}_value(const double *x, double *y) {{
    if (!ttn_evaluate(x, y, 0)) ttn_fill_nan({output_count}, y);
}}

void {prefix}_gradient(const double *x, double *gradient) {{
    double y[{output_count}];
    const int count = {input_count} * {output_count};
    memset(gradient, 0, count * sizeof(double));
    if (!ttn_evaluate(x, y, gradient) || !ttn_are_finite(count, gradient)) ttn_fill_nan(count, gradient);
}}
"""


def generate_c_source(
    surrogate: Surrogate,
    stem: str,
    inputs: Sequence[str],
    outputs: Sequence[str],
    labels: Mapping[str, Sequence[str]],
    levels: Mapping[int, Sequence[float]],
) -> str:
    """Return the file's text. Public names start with `stem`, made into a C identifier.

    `labels` are by input name. `levels` has the valid values of each unordered input, by index.
    """
    prefix = re.sub(r"^(?![A-Za-z])|^(?=ttn)", "model_", re.sub(r"[^A-Za-z0-9]", "_", stem))
    string_tables = {f"{prefix}_input_names[]": inputs, f"{prefix}_output_names[]": outputs}
    for input_name, input_labels in labels.items():
        string_tables[f"{prefix}_labels_{inputs.index(input_name)}[]"] = input_labels
    source, offset = _SourceBuilder(len(outputs)), 0
    body = [f"if (!ttn_are_finite({len(inputs)}, x)) return 0;"]
    for index, values in levels.items():
        table = source.add_table(np.array(values))
        body.append(f"if (!ttn_is_level(x[{index}], {len(values)}, {table}, {LEVEL_RELATIVE_TOLERANCE})) return 0;")
    for index, submodel in enumerate(surrogate.submodels):
        source.add_submodel(index, submodel)
        body.append(f"if (!ttn_submodel_{index}(x, y + {offset}, gradient ? gradient + {offset} : 0)) return 0;")
        offset += submodel.outputs
    body.append(f"return ttn_are_finite({len(outputs)}, y);")
    fields = {"prefix": prefix, "input_count": len(inputs), "output_count": len(outputs)}
    return "\n".join(
        [
            _HEADER.format(**fields, string_tables=", *const ".join(string_tables)),
            resources.files(__package__).joinpath("runtime.c").read_text(encoding="ascii"),
            *source.tables,
            *source.lines,
            _format_function("static int ttn_evaluate(const double *x, double *y, double *gradient)", body),
            *(
                f"const char *const {declarator} = {{{', '.join(map(_format_string, strings))}}};"
                for declarator, strings in string_tables.items()
            ),
            _ENTRY_POINTS.format(**fields),
        ]
    )


class _SourceBuilder:
    """Accumulates the C tables and routines.

    In a submodel's routine, `up` holds each node's functions and `down` the derivatives with respect to them.
    `jacobian` holds the derivatives of the root's functions, and `inner` their values after the loadings.
    The routine returns 0 on overflow.
    """

    def __init__(self, outputs: int) -> None:
        self.outputs, self.tables, self.lines = outputs, list[str](), list[str]()

    def add_submodel(self, index: int, submodel: TreeFunction) -> None:
        compact = submodel.compact
        tree, ranks, (root_rank, width) = compact.network.tree, compact.network.ranks, compact.loadings.shape
        offsets, leaf_count = np.cumsum([0, *ranks]).tolist(), tree.dimension
        forward, backward = [], list[str]()
        for leaf, (basis, k) in enumerate(zip(compact.leaves, submodel.active_inputs, strict=True)):
            mapping, (rank, cells, powers) = basis.map, basis.coefficients.shape
            kind = ("affine", "asinh", "log").index(mapping.kind)
            numbers = (mapping.centre, mapping.scale, mapping.floor)
            tables = ", ".join(
                map(self.add_table, (basis.breaks, basis.origins, basis.coefficients.transpose(1, 2, 0)))
            )
            forward += [
                f"t = ttn_apply_map({kind}, {', '.join(map(_format_number, numbers))}, x[{k}], &derivative);",
                f"ttn_evaluate_leaf({cells}, {powers}, {rank}, {tables},",
                f"    t, derivative, up + {offsets[leaf]}, gradient ? derivatives + {offsets[leaf]} : 0);",
            ]
            backward.append(
                f"jacobian[{leaf}][r] = ttn_dot({rank}, down + {offsets[leaf]}, derivatives + {offsets[leaf]});"
            )
        for node in tree.interior:
            core, (left, right) = compact.network.cores[node], (offsets[child] for child in tree.children[node])
            arguments = f"{', '.join(map(str, core.shape))}, {self.add_table(core)}, up + {left}, up + {right}"
            forward.append(f"ttn_send_up({arguments}, up + {offsets[node]});")
            backward.insert(0, f"ttn_send_down({arguments}, down + {offsets[node]}, down + {left}, down + {right});")
        loadings, gradient_entry = self.add_table(compact.loadings.T), f"gradient[active[i] * {self.outputs} + o]"
        offset = self.add_table(compact.offset)
        body = [
            f"static const int active[] = {{{', '.join(map(str, submodel.active_inputs))}}};",
            f"double up[{offsets[-1]}], down[{offsets[-1]}];",
            f"double derivatives[{offsets[leaf_count]}], jacobian[{leaf_count}][{root_rank}];",
            f"double inner[{width}], t, derivative;",
            "int i, o, r;",
            *forward,
            f"for (o = 0; o < {width}; o++)",
            f"    inner[o] = {offset}[o] + ttn_dot({root_rank}, {loadings} + o * {root_rank}, up + {offsets[-2]});",
            f"if (!ttn_are_finite({width}, inner)) return 0;",
            f"for (r = 0; gradient && r < {root_rank}; r++) {{",
            f"    for (o = 0; o < {root_rank}; o++) down[{offsets[-2]} + o] = o == r;",
            *(f"    {line}" for line in backward),
            "}",
            f"for (o = 0; o < {compact.outputs}; o++) {{",
            *(f"    {line}" for line in self._generate_output_lines(compact, loadings, gradient_entry)),
            "}",
            "return 1;",
        ]
        self.lines.append(
            _format_function(f"static int ttn_submodel_{index}(const double *x, double *y, double *gradient)", body)
        )

    def _generate_output_lines(self, compact: TreeFunction, loadings: str, gradient_entry: str) -> list[str]:
        """Return the C statements that compute output o and its derivatives."""
        outer, (root_rank, width) = compact.outer, compact.loadings.shape
        input_loop = f"for (i = 0; gradient && i < {compact.dimension}; i++)"
        if not isinstance(outer, Alignment):
            return [
                "derivative = 1;",
                f"y[o] = {self._generate_link_call(outer, 'inner[o]')};",
                f"{input_loop} {gradient_entry} = derivative"
                f" * ttn_dot({root_rank}, {loadings} + o * {root_rank}, jacobian[i]);",
            ]
        shapes, position = np.pad(outer.shapes, ((0, 0), (3, 3)), "edge").T, f"{self.add_table(outer.positions)}[o]"
        centre = _format_number(outer.centre or 0)
        warped_position = (
            f"{position} - t"
            if outer.centre is None
            else f"{centre} + ({position} - {centre}) * exp(-fmax(-30, fmin(t, 30)))"
        )
        return [
            f"double inner_derivatives[{width}], position;",
            "derivative = 1;",
            f"t = {self._generate_link_call(outer.link, 'inner[0]')};",
            "if (!ttn_are_finite(1, &t)) return 0;",
            f"position = {warped_position};",
            f"y[o] = ttn_evaluate_curve({len(shapes)}, {width}, {self.add_table(shapes)},"
            " inner, position, inner_derivatives);",
            f"inner_derivatives[0] *= derivative * ({'-1' if outer.centre is None else f'{centre} - position'});",
            input_loop,
            f"    for (r = 0; r < {width}; r++)",
            f"        {gradient_entry} += inner_derivatives[r]"
            f" * ttn_dot({root_rank}, {loadings} + r * {root_rank}, jacobian[i]);",
        ]

    def _generate_link_call(self, link: Link | None, value: str) -> str:
        if link is None:
            return value
        return f"ttn_apply_link({self.add_table(link.packed_parameters)}, {value}, &derivative)"

    def add_table(self, values: Array) -> str:
        name, numbers = f"ttn_table_{len(self.tables)}", list(map(_format_number, values.ravel())) or ["0"]
        rows = (", ".join(numbers[start : start + 5]) for start in range(0, len(numbers), 5))
        self.tables.append(f"static const double {name}[] = {{\n    " + ",\n    ".join(rows) + "\n};")
        return name


def _format_function(signature: str, lines: Sequence[str]) -> str:
    return "\n".join([f"{signature} {{", *(f"    {line}" for line in lines), "}\n"])


def _format_number(value: float) -> str:
    return repr(float(value)).replace("inf", "INFINITY")


def _format_string(text: str) -> str:
    """Return `text` as a UTF-8 C string literal, with every byte that a compiler could interpret escaped."""
    return (
        '"'
        + re.sub(r"[^A-Za-z0-9 _\[\]]", lambda match: f"\\{ord(match[0]):03o}", text.encode().decode("latin-1"))
        + '"'
    )
