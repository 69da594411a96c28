"""Exports against the metamodel, and all of scikit-learn's estimator checks: `python tests/benchmarks/handover.py`."""

import subprocess
import tempfile
import timeit
from pathlib import Path

import numpy as np
import onnxruntime
from openturns.usecases.wingweight_function import WingWeightModel
from sklearn.utils.estimator_checks import check_estimator

import ot_ttn

ROWS = 100_000
DRIVER = """
#include <stdio.h>
#include <time.h>
#include "wing.c"
static double x[ROWS][10], y[ROWS];
int main(void) {
    clock_t start;
    if (!fread(x, sizeof x, 1, stdin)) return 1;
    start = clock();
    for (int row = 0; row < ROWS; row++) wing_value(x[row], y + row);
    fprintf(stderr, "%g", (double)(clock() - start) / CLOCKS_PER_SEC);
    return !fwrite(y, sizeof y, 1, stdout);
}
"""


def measure_exports(directory):
    wing = WingWeightModel()
    X = wing.distribution.getSample(150)
    (algorithm := ot_ttn.TreeTensorAlgorithm(X, wing.model(X), wing.distribution, seed=0)).run()
    result, x = algorithm.getResult(), np.array(wing.distribution.getSample(ROWS))
    result.export(directory / "wing.c")
    result.export(directory / "wing.onnx")
    (directory / "main.c").write_text(DRIVER)
    subprocess.run(["cc", "-O2", f"-DROWS={ROWS}", "main.c", "-o", "main", "-lm"], cwd=directory, check=True)
    process = subprocess.run([directory / "main"], input=x.tobytes(), capture_output=True, check=True)
    session, metamodel = onnxruntime.InferenceSession(directory / "wing.onnx"), result.getMetaModel()
    exact, metamodel_seconds = np.ravel(metamodel(x)), timeit.timeit(lambda: metamodel(x), number=1)
    exports = {
        "wing.c": (np.frombuffer(process.stdout), float(process.stderr)),
        "wing.onnx": (
            session.run(None, {"x": x})[0][:, 0],
            timeit.timeit(lambda: session.run(None, {"x": x}), number=1),
        ),
    }
    print(f"{result.getComplexity()} entries; the metamodel takes {1e6 * metamodel_seconds / ROWS:.2f} us a row")
    for name, (values, seconds) in exports.items():
        gap, size = np.abs(values / exact - 1).max(), (directory / name).stat().st_size
        print(f"{name}: {size / 1000:.0f} kB, {1e6 * seconds / ROWS:.2f} us a row, relative gap {gap:.0e}", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        measure_exports(Path(name))
    checks = check_estimator(ot_ttn.TreeTensorRegressor(), on_fail=None)
    print(f"{sum(check['status'] == 'passed' for check in checks)} of {len(checks)} checks pass")
    for check in (check for check in checks if check["status"] != "passed"):
        print(check["check_name"], check["status"], str(check["exception"])[:400])
