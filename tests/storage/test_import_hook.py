"""The names in pickles of release 0.1.0 are resolved on demand. Each test needs a new process."""

import subprocess
import sys
from pathlib import Path

import pytest

from ot_ttn.storage import import_hook

RELEASE_DIRECTORY = Path(__file__).with_name("release_0_1_0")


def run_python(code, *arguments):
    process = subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True, timeout=120)
    assert process.returncode == 0, process.stderr
    return process.stdout.splitlines()


def test_import_adds_no_placeholder_module_or_attribute():
    code = """
import sys, ot_ttn
modules = {name: module for name, module in sys.modules.items() if name.startswith("ot_ttn.")}
print([name for name, module in modules.items() if "__file__" not in vars(module)])
print([
    f"{name}.{attribute}"
    for name, module in modules.items()
    for attribute, value in vars(module).items()
    if name != "ot_ttn.storage.old_pickles"
    and getattr(value, "__module__", None) == "ot_ttn.storage.old_pickles"
])
"""
    assert run_python(code) == ["[]", "[]"]


@pytest.mark.parametrize(("name", "class_name"), [("result", "TreeTensorResult"), ("metamodel", "ArrayFunction")])
def test_pickle_loads_before_the_package_is_imported(name, class_name):
    code = "import pickle, sys; print(type(pickle.load(open(sys.argv[1], 'rb'))).__name__)"
    assert run_python(code, RELEASE_DIRECTORY / f"{name}.pickle") == [class_name]


def test_names_resolve_whether_or_not_their_module_exists(tmp_path):
    (tmp_path / "library").mkdir()
    (tmp_path / "library" / "__init__.py").touch()
    (tmp_path / "library" / "existing.py").write_text("shared = 'real'", encoding="utf-8")
    code = """
import pickle, runpy, sys
sys.path.insert(0, sys.argv[1])
runpy.run_path(sys.argv[2])["install_import_hook"]({
    "library.existing": {"shared": "placeholder", "removed": "in existing module"},
    "library.removed_package.module": {"removed": "in removed package"},
})
print(sorted(name for name in sys.modules if name.startswith("library")))
for module, name in [
    ("existing", "shared"), ("existing", "removed"), ("removed_package.module", "removed"),
    ("existing", "unknown"), ("unknown", "removed"),
]:
    try:
        print(pickle.loads(f"clibrary.{module}\\n{name}\\n.".encode()))
    except (AttributeError, ModuleNotFoundError) as error:
        print(type(error).__name__)
"""
    assert run_python(code, tmp_path, import_hook.__file__) == [
        "['library', 'library.existing']",
        "real",
        "in existing module",
        "in removed package",
        "AttributeError",
        "ModuleNotFoundError",
    ]
