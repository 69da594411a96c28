"""Compiled functions work whatever the state of Numba's disk cache."""

import os
import resource
import subprocess
import sys
from pathlib import Path

import numba
import pytest

from ot_ttn.model.jit_cache import compile_with_cache

CORRUPTIONS = {
    "empty": lambda content: b"",
    "truncated": lambda content: content[: len(content) // 2],
    "zeroed": lambda content: bytes(len(content)),
    "text": lambda content: b"not a pickle\n",
}


def triple_value(x):
    return 3 * x


def compile_and_count_cache_hits():
    function = compile_with_cache(triple_value, (numba.float64,), {})
    assert function(2.0) == 6
    return function.stats.cache_hits.total()


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("NUMBA_CACHE_LOCATOR_CLASSES", "UserProvidedCacheLocator")
    numba.core.config.reload_config()
    yield tmp_path / "cache"
    monkeypatch.undo()
    numba.core.config.reload_config()


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("corrupt", CORRUPTIONS.values(), ids=CORRUPTIONS)
def test_corrupt_file_is_replaced(cache_directory, corrupt, suffix):
    compile_and_count_cache_hits()
    (path,) = cache_directory.rglob(f"*.{suffix}")
    path.write_bytes(corrupt(path.read_bytes()))
    assert [compile_and_count_cache_hits() for _ in range(2)] == [0, 1]


def test_default_cache_is_not_beside_the_sources(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    function = compile_with_cache(triple_value, (numba.float64,), {})
    assert not Path(function.stats.cache_path).is_relative_to(Path(__file__).parent)


def test_altered_machine_code_is_not_loaded(cache_directory):
    compile_and_count_cache_hits()
    (path,) = cache_directory.rglob("*.nbc")
    content = bytearray(path.read_bytes())
    content[content.index(b"\x7fELF") + 70] ^= 1  # after the header, so the file still unpickles
    path.write_bytes(content)
    assert [compile_and_count_cache_hits() for _ in range(2)] == [0, 1]


def test_compiles_when_index_cannot_be_read_or_replaced(cache_directory):
    compile_and_count_cache_hits()
    (path,) = cache_directory.rglob("*.nbi")
    path.unlink()
    path.mkdir()
    assert compile_and_count_cache_hits() == 0


def test_compiles_without_writable_directory(cache_directory):
    cache_directory.touch()
    assert [compile_and_count_cache_hits() for _ in range(2)] == [0, 0]


def test_compiles_when_writes_fail(cache_directory):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))  # as on a full disk, files are created but stay empty
    try:
        compile_and_count_cache_hits()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [compile_and_count_cache_hits() for _ in range(2)] == [0, 1]


@pytest.mark.slow
def test_package_compiles_after_all_index_files_are_emptied(cache_directory):
    command = [sys.executable, "-c", "import ot_ttn.model.compiled"]
    subprocess.run(command, check=True)
    index_paths = list(cache_directory.rglob("compiled.*.nbi"))
    for path in index_paths:
        os.truncate(path, 0)
    subprocess.run(command, check=True)
    assert index_paths and all(path.stat().st_size for path in index_paths)
