"""Exported files, compiled or run by other programs, against the surrogate itself."""

import ctypes
import json
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import openturns as ot
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import ot_ttn
from ot_ttn.export.c_source import generate_c_source
from ot_ttn.export.onnx_graph import generate_onnx_model
from ot_ttn.model import Surrogate, TreeFunction
from ot_ttn.model.alignment import Alignment
from ot_ttn.model.link import Link
from ot_ttn.plugin.functions import ArrayFunction
from ot_ttn.plugin.inputs.marginals import tabulate_marginal
from ot_ttn.tensor import Network

NAMES = ['"); system("x"); /*', "débit */", "a\\", "??/\n", "%s"]
X = np.random.default_rng(1).normal(1, 1, (200, 5))
STRICT_FLAGS = ["-pedantic", "-Wall", "-Wextra", "-Werror"]
LEVELS = {2: [0, 1, 2]}
WINDOWS_MACROS = """
#define near
#define far
#define pascal
#define cdecl
#define IN
#define OUT
#define OPTIONAL
#define CONST const
#define ERROR 0
#define INFINITE 0xFFFFFFFF
#define small char
#define hyper long long
#define interface struct
#define min(a, b) (((a) < (b)) ? (a) : (b))
#define max(a, b) (((a) > (b)) ? (a) : (b))
typedef unsigned char byte, boolean;
"""
FILTER_PROGRAM = """
#include <stdio.h>
#include "beam.c"
int main(void) {
    double x[5], y[OUTPUT_COUNT], gradient[5 * OUTPUT_COUNT];
    while (fread(x, sizeof x, 1, stdin)) {
        beam_value(x, y);
        beam_gradient(x, gradient);
        fwrite(y, sizeof y, 1, stdout);
        fwrite(gradient, sizeof gradient, 1, stdout);
    }
    return 0;
}
"""


def build_surrogate(tree):
    """Every kind of basis, link and alignment. Input 2 is unused."""
    rng, marginal = np.random.default_rng(0), tabulate_marginal(ot.LogNormal())
    families = [ot_ttn.Polynomials(4, "log"), ot_ttn.Polynomials(4, "asinh"), ot_ttn.Polynomials(0)]
    bases = tuple(f.build(marginal) for f in [*families, ot_ttn.Splines(2, 3), ot_ttn.Multiwavelets(1, 2)])
    network = Network.random(tree, list(map(len, bases)), 3, rng, outputs=2)
    part = TreeFunction(bases, network, np.zeros(3), rng.normal(size=(2, 3)))
    part = replace(part, loadings=part.loadings / np.median(np.abs(part(X))))
    links = [Link(1, 2, -0.5, 3.0), Link(0, -1, 2.0), Link(0, 1, 1e-13, 50.0, 0.5, 40), Link(0, 1, 0.0, 9.0)]
    shapes, positions = rng.normal(size=(3, 12)), np.linspace(0, 11, 7)
    curves = [Alignment(positions, None, shapes), Alignment(positions, -1.0, shapes, links[0].rescale(-2, 0.5))]
    linked = [replace(part.select([0]), outer=link) for link in links]
    return Surrogate((part, *linked, *(replace(part, outer=curve) for curve in curves)))


def compile_library(path):
    flags = ["-std=c99", *STRICT_FLAGS, "-O2", "-shared", "-fPIC"]
    subprocess.run(["cc", *flags, path, "-o", path.with_suffix(".so"), "-lm"], check=True)
    return ctypes.CDLL(str(path.with_suffix(".so")))


def evaluate_c_function(function, x, shape):
    values = np.full((len(x), *shape), np.nan)
    for point, row in zip(x, values, strict=True):
        function(point.ctypes, row.ctypes)
    return values


def evaluate_c_program(surrogate, x, directory, flags):
    """Return the values (rows, outputs) and gradients (rows, inputs, outputs) from a process built with `flags`."""
    (directory / "beam.c").write_text(
        generate_c_source(surrogate, "beam", NAMES, get_output_names(surrogate), {}, LEVELS)
    )
    (directory / "main.c").write_text(FILTER_PROGRAM)
    command = ["cc", *flags, f"-DOUTPUT_COUNT={surrogate.outputs}", "main.c", "-o", "main", "-lm"]
    subprocess.run(command, cwd=directory, check=True)
    output = subprocess.run([directory / "main"], input=x.tobytes(), stdout=subprocess.PIPE, check=True).stdout
    table = np.frombuffer(output).reshape(len(x), 6, surrogate.outputs)
    return table[:, 0], table[:, 1:]


def get_output_names(surrogate):
    return [f"y{k}" for k in range(surrogate.outputs)]


def build_rows(values, columns):
    """One copy of a valid row for each of `values` in each of `columns`."""
    point = np.array([0.7, 1.2, 1.0, 0.9, 1.4])
    return np.array([np.where(np.arange(5) == column, value, point) for column in columns for value in values])


INVALID_ROWS = np.vstack([build_rows([np.nan, np.inf, -np.inf], range(5)), build_rows([0.5, -1, 3, 7, 1e308], [2])])
VALID_ROWS = np.vstack([build_rows([0, 1, 2], [2]), build_rows([1e30, -1e30], [0, 3, 4]), build_rows([1e200], [1])])
HUGE_ROWS = np.vstack(
    [
        build_rows([1e308, -1e308, np.finfo(float).max], [0, 1, 3, 4]),
        [[value, value, 1, value, value] for value in (1e308, -1e308, 1e160, -1e160)],
    ]
)
EXTREME_ROWS = np.vstack([INVALID_ROWS, VALID_ROWS, HUGE_ROWS])


def assert_only_invalid_rows_are_nan(values, surrogate):
    """`values` are those at EXTREME_ROWS. A huge input may overflow, and its whole row is then NaN."""
    invalid, valid, huge = np.split(values, np.cumsum([len(INVALID_ROWS), len(VALID_ROWS)]))
    assert np.isnan(invalid).all()
    assert_allclose(valid, surrogate(VALID_ROWS), rtol=1e-9, atol=1e-9, equal_nan=False)
    with np.errstate(all="ignore"):
        expected = surrogate(HUGE_ROWS)
    overflows = ~np.isfinite(expected).all(axis=1)
    assert 0 < overflows.sum() < len(huge)
    expected[overflows] = np.nan
    assert_allclose(huge, expected, rtol=1e-9, atol=1e-9)


@pytest.fixture(scope="module", params=[ot_ttn.Tree.linear(5), ot_ttn.Tree.star(5)], ids=["linear", "star"])
def surrogate(request):
    return build_surrogate(request.param)


@pytest.fixture(scope="module")
def onnxruntime():
    if sys.version_info >= (3, 15):
        return pytest.importorskip("onnxruntime", reason="onnxruntime has no build for Python 3.15")
    import onnxruntime

    return onnxruntime


@pytest.fixture(scope="module")
def one_input_result():
    x = np.linspace(0, 1, 30)[:, None]
    (algorithm := ot_ttn.TreeTensorAlgorithm(x, pd.DataFrame({"a": x[:, 0] ** 2, "b": 3.0}), seed=0)).run()
    return algorithm.getResult()


def test_c_equals_surrogate(surrogate, tmp_path):
    x = np.column_stack([X[:, :2], np.arange(len(X)) % 5, X[:, 3:]])
    (tmp_path / "beam.c").write_text(
        generate_c_source(surrogate, "beam", NAMES, get_output_names(surrogate), {NAMES[2]: NAMES}, {})
    )
    library = compile_library(tmp_path / "beam.c")
    assert_allclose(evaluate_c_function(library.beam_value, x, [surrogate.outputs]), surrogate(x), 1e-10, 1e-10)
    gradients = np.array([surrogate.compute_gradient(point) for point in x])
    assert_allclose(evaluate_c_function(library.beam_gradient, x, gradients.shape[1:]), gradients, 1e-8, 1e-8)
    for table in ("beam_input_names", "beam_labels_2"):
        assert [name.decode() for name in (ctypes.c_char_p * 5).in_dll(library, table)] == NAMES


def test_onnx_model_is_valid(surrogate):
    onnx.checker.check_model(
        generate_onnx_model(surrogate, NAMES, get_output_names(surrogate), {}, LEVELS), full_check=True
    )


def test_onnx_equals_surrogate(surrogate, onnxruntime):
    session = onnxruntime.InferenceSession(generate_onnx_model(surrogate, NAMES, get_output_names(surrogate), {}, {}))
    assert_allclose(session.run(None, {"x": X})[0], surrogate(X), rtol=1e-10, atol=1e-10)
    assert json.loads(session.get_modelmeta().custom_metadata_map["input_names"]) == NAMES


def test_c_returns_nan_for_invalid_rows_under_sanitizers(surrogate, tmp_path):
    flags = ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover"]
    values, gradients = evaluate_c_program(surrogate, EXTREME_ROWS, tmp_path, flags)
    assert_only_invalid_rows_are_nan(values, surrogate)
    assert np.isnan(gradients[np.isnan(values[:, 0])]).all()
    assert (np.isnan(gradients).all(axis=(1, 2)) | np.isfinite(gradients).all(axis=(1, 2))).all()
    assert_allclose(gradients[len(INVALID_ROWS)], surrogate.compute_gradient(VALID_ROWS[0]), rtol=1e-8, atol=1e-8)


def test_c_returns_nan_for_invalid_rows_under_fast_math(tmp_path):
    surrogate = build_surrogate(ot_ttn.Tree.linear(5)).select([-1])
    values, gradients = evaluate_c_program(surrogate, INVALID_ROWS, tmp_path, ["-O2", "-ffast-math"])
    assert np.isnan(values).all() and np.isnan(gradients).all()


def test_onnx_returns_nan_for_invalid_rows(surrogate, onnxruntime):
    session = onnxruntime.InferenceSession(
        generate_onnx_model(surrogate, NAMES, get_output_names(surrogate), {}, LEVELS)
    )
    assert_only_invalid_rows_are_nan(session.run(None, {"x": EXTREME_ROWS})[0], surrogate)


@pytest.mark.filterwarnings("ignore:(overflow|invalid value) encountered:RuntimeWarning")
def test_openturns_callbacks_accept_non_finite_inputs(surrogate):
    function = ot.Function(ArrayFunction(surrogate, NAMES, get_output_names(surrogate)))
    x = np.vstack([build_rows([np.nan], [0, 1, 3, 4]), EXTREME_ROWS, VALID_ROWS])
    values = np.array(function(x))
    assert np.isnan(values[:4]).all()
    assert_allclose(values[-len(VALID_ROWS) :], surrogate(VALID_ROWS), equal_nan=False)
    assert np.isnan(np.array(function.gradient(x[0]))[0, -1])


@pytest.mark.parametrize("compiler", [["cc", "-std=c99"], ["c++", "-x", "c++"]], ids=["c", "c++"])
def test_documented_declarations_link_from_cpp_with_windows_macros(compiler, tmp_path):
    surrogate = build_surrogate(ot_ttn.Tree.linear(5)).select([0, 3, -1])
    source = generate_c_source(
        surrogate, "beam", ["near", "far", "min", "ERROR", "class"], ["IN", "OUT", "small"], {"min": "ab"}, {2: [0, 1]}
    )
    (tmp_path / "beam.c").write_text(WINDOWS_MACROS + source)
    manual = (Path(__file__).parents[2] / "docs" / "handover.md").read_text(encoding="utf-8")
    main = """
#include <stdio.h>
int main() {
    double x[5] = {1, 1, 1, 1, 1}, y[3], gradient[15];
    beam_value(x, y);
    beam_gradient(x, gradient);
    printf("%d %d %s %s %s ", beam_inputs, beam_outputs, beam_input_names[0], beam_output_names[2], beam_labels_2[1]);
    printf("%.17g %.17g", y[2], gradient[2]);
}
"""
    (tmp_path / "main.cpp").write_text(re.search(r"```c\n(.*?)```", manual, re.DOTALL)[1] + main)
    subprocess.run([*compiler, *STRICT_FLAGS, "-c", "beam.c"], cwd=tmp_path, check=True)
    subprocess.run(["c++", "main.cpp", "beam.o", "-o", "main"], cwd=tmp_path, check=True)
    *metadata, value, derivative = subprocess.check_output([tmp_path / "main"], text=True).split()
    assert metadata == ["5", "3", "near", "small", "b"]
    expected = surrogate(np.ones((1, 5)))[0, 2], surrogate.compute_gradient(np.ones(5))[0, 2]
    assert_allclose([float(value), float(derivative)], expected, atol=1e-10)


@pytest.mark.parametrize(
    ("stem", "prefix"), [("2 d-é", "model_2_d__"), ("near", "near"), ("class", "class"), ("ttn", "model_ttn")]
)
def test_file_stem_becomes_c_prefix(one_input_result, stem, prefix, tmp_path):
    one_input_result.export(tmp_path / f"{stem}.c")
    function = getattr(compile_library(tmp_path / f"{stem}.c"), f"{prefix}_value")
    assert_allclose(evaluate_c_function(function, np.array([[0.5]]), [2]), [[0.25, 3]], atol=1e-10)


def test_result_exports_onnx(one_input_result, onnxruntime, tmp_path):
    one_input_result.export(tmp_path / "model.onnx")
    values = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"x": np.array([[0.5], [np.nan]])})[0]
    assert_allclose(values, [[0.25, 3], [np.nan, np.nan]], atol=1e-10)


@pytest.mark.parametrize("suffix", ["c", "onnx"])
def test_exports_return_nan_where_metamodel_refuses_a_level(least_squares, suffix, tmp_path, request):
    material = pd.Categorical(list("abd") * 8, categories=list("abcd"))
    thickness = pd.Categorical([0.1] * 12 + [0.3] * 12)
    result = least_squares(pd.DataFrame({"material": material, "thickness": thickness}), np.arange(24.0), degree=1)
    result.export(path := tmp_path / f"beam.{suffix}")
    x = np.array([[0, 0.1], [3, np.float32(0.3)], [2, 0.1], [0.5, 0.1], [-1, 0.1], [7, 0.1], [0, 0.2]])
    if suffix == "c":
        values = evaluate_c_function(compile_library(path).beam_value, x, [1])
    else:
        values = request.getfixturevalue("onnxruntime").InferenceSession(path).run(None, {"x": x})[0]
    assert_allclose(values[:2], result.getMetaModel()(x[:2]), equal_nan=False)
    assert np.isnan(values[2:]).all()
    for point in x[2:]:
        with pytest.raises(ValueError, match="levels of this input"):
            result.getMetaModel()(point)


def test_export_refuses_unknown_suffix(one_input_result, tmp_path):
    with pytest.raises(ValueError, match=r"end in \.c or \.onnx"):
        one_input_result.export(tmp_path / "model.txt")
