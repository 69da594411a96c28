"""The serial loop, its time limit and progress bar, and the analysis of trial times."""

import io
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import toy_searches as toys
from hypothesis import given, settings
from hypothesis import strategies as st

from ot_ttn.search import Settings, Trial, critical_path, projected_seconds, run_search, total_work
from ot_ttn.search.trial import TrialRecord


def test_seeds_derive_from_trial_ids():
    draws, _ = run_search(toys.single_round_search([Trial(toys.draw_uniform)] * 3), None, Settings(7))
    assert draws == [np.random.default_rng(np.random.SeedSequence(7, spawn_key=(0, k))).random() for k in range(3)]


def test_unserializable_result_is_rejected():
    with pytest.raises(TypeError, match="not serializable"):
        run_search(toys.single_round_search([Trial(lambda data, rng: {1, 2})]), None, Settings(0))


def test_only_essential_trials_run_after_the_time_limit():
    result, report = run_search(toys.nested_search(), toys.DATA, Settings(0, time_limit=1e-9))
    assert report.timed_out
    assert [trial.place for trial in report.trials] == [(1, 0)]
    assert result.shape == (30, 3)


def test_serial_search_imports_neither_dask_nor_tqdm():
    script = """
import sys
from ot_ttn.search import Settings, Trial, run_search
def search():
    return (yield [Trial(lambda data, rng: 1)])
run_search(search(), None, Settings(0))
try:
    Settings(0, client="tcp://127.0.0.1:8786")
except TypeError as error:
    print(error, sorted({"dask", "distributed", "tqdm"} & set(sys.modules)))
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert "client must be a distributed.Client" in process.stdout
    assert process.stdout.endswith("[]\n")


@pytest.mark.parametrize(
    ("progress", "frontend", "is_shown"),
    [
        (None, "file", False),
        (None, "terminal", True),
        (None, "notebook", True),
        (True, "file", True),
        (False, "terminal", False),
    ],
)
def test_progress_bar_visibility(monkeypatch, progress, frontend, is_shown):
    stream = io.StringIO()
    stream.isatty = lambda: frontend == "terminal"
    monkeypatch.setattr(sys, "stderr", stream)
    if frontend == "notebook":
        monkeypatch.setitem(sys.modules, "IPython", SimpleNamespace(get_ipython=lambda: SimpleNamespace(kernel=1)))
    run_search(toys.nested_search(), toys.DATA, Settings(0, progress=progress))
    assert "16/16 trials" in stream.getvalue() if is_shown else not stream.getvalue()


def test_projection_matches_known_schedule():
    # A search with rounds (1, 2) and (3), beside a trial of 4; then a trial of 5.
    times = {(0, 0, 0, 0): 1, (0, 0, 0, 1): 2, (0, 0, 1, 0): 3, (0, 1): 4, (1, 0): 5}
    trials = [TrialRecord(trial_id, "step", seconds) for trial_id, seconds in times.items()]
    assert (total_work(trials), critical_path(trials)) == (15, 10)
    assert [projected_seconds(trials, workers) for workers in (1, 2, 3)] == [15, 10, 10]
    equal = [TrialRecord((0, k), "step", 1.0) for k in range(10)]
    assert [projected_seconds(equal, workers) for workers in (3, 5, 128)] == [4, 2, 1]


def generate_searches(items):
    return st.lists(st.lists(items, min_size=1, max_size=4), min_size=1, max_size=3)


@settings(max_examples=50, deadline=None, derandomize=True)
@given(generate_searches(st.recursive(st.integers(1, 9), generate_searches, max_leaves=6)), st.integers(1, 6))
def test_projections_satisfy_list_scheduling_bounds(search, workers):
    def build_records(item, trial_id):
        if isinstance(item, int):
            return [TrialRecord(trial_id, "step", item)]
        children = [((*trial_id, r, k), child) for r, items in enumerate(item) for k, child in enumerate(items)]
        return [record for child_id, child in children for record in build_records(child, child_id)]

    def compute_longest_path(item):
        return item if isinstance(item, int) else sum(max(map(compute_longest_path, items)) for items in item)

    trials = build_records(search, ())
    work, path = total_work(trials), critical_path(trials)
    assert path == compute_longest_path(search)
    assert max(work / workers, path) <= projected_seconds(trials, workers) <= work / workers + path
