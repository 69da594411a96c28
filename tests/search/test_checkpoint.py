"""Journals, and searches that resume from them."""

import os
import signal

import numpy as np
import pytest
import toy_searches as toys

import ot_ttn
from ot_ttn.search import Journal, Settings, Trial, read_recorded_seed, run_search

EXPECTED, _ = run_search(toys.nested_search(), toys.DATA, Settings(3))


def resume_search(path, data=toys.DATA, seed=3, **options):
    return run_search(toys.nested_search(), data, Settings(seed, checkpoint=path, **options))


def read_records(journal):
    with journal.lock_and_read() as records:
        return records


@pytest.fixture
def path(tmp_path):
    return tmp_path / "checkpoint"


@pytest.fixture
def no_fsync(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)


def test_killed_process_resumes_without_repeating_trials(path, tmp_path, launch_python):
    log = tmp_path / "log"
    script = f"""
import toy_searches as toys
from ot_ttn.search import *
middle = [Trial(toys.sleep_for_seconds, (0, {str(log)!r})), Trial(toys.kill_process, ("deaths", 1))]
run_search(toys.nested_search(middle), toys.DATA, Settings(3, checkpoint={str(path)!r}))
"""
    assert launch_python("-c", script).wait() == -signal.SIGKILL
    expected, _ = run_search(toys.nested_search([Trial(toys.draw_uniform)]), toys.DATA, Settings(3))
    middle = [Trial(toys.sleep_for_seconds, (0, log)), Trial(toys.kill_process, (tmp_path / "deaths", 1))]
    result, report = run_search(toys.nested_search(middle), toys.DATA, Settings(3, checkpoint=path))
    assert np.array_equal(result, expected)
    assert len(report.trials) == 18
    assert log.read_text() == "started\n"


def test_finished_search_is_replayed_after_time_limit(path):
    _, first = resume_search(path)
    content = path.read_bytes()
    result, second = resume_search(path, time_limit=1e-9)
    assert np.array_equal(result, EXPECTED)
    assert second == first  # identical timings, so no trial ran
    assert path.read_bytes() == content


def test_timed_out_search_resumes_to_full_result(path):
    partial_result, _ = resume_search(path, time_limit=1e-9)
    assert not np.array_equal(partial_result, EXPECTED)
    assert np.array_equal(resume_search(path)[0], EXPECTED)


def test_failures_are_saved_unless_all_trials_failed(path, tmp_path):
    read_trial, checkpointed = Trial(toys.read_file, (tmp_path / "input",)), Settings(0, checkpoint=path)
    with pytest.raises(FileNotFoundError):
        run_search(
            toys.single_round_search([Trial(toys.read_file, (tmp_path / "absent",)), read_trial]), None, checkpointed
        )
    (tmp_path / "input").write_text("here")
    trials = [Trial(toys.read_file, (tmp_path / "absent",)), read_trial]
    results, report = run_search(toys.single_round_search(trials), None, checkpointed)
    assert results == [None, "here"]
    (tmp_path / "absent").write_text("too late")
    assert run_search(toys.single_round_search(trials), None, checkpointed) == (results, report)


def test_checkpoint_with_other_identity_is_rejected(path, monkeypatch):
    resume_search(path)
    content = path.read_bytes()[:-5]  # even a truncated record must not be removed
    path.write_bytes(content)
    with pytest.raises(ValueError, match="differs in its data or options"):
        resume_search(path, data=np.nextafter(toys.DATA, 9))
    with pytest.raises(ValueError, match="differs in its seed"):
        resume_search(path, seed=4)
    monkeypatch.setattr(ot_ttn, "__version__", "0.0.1")
    with pytest.raises(ValueError, match="differs in its version"):
        resume_search(path)
    assert path.read_bytes() == content


@pytest.mark.parametrize("content", [b"x,y\n1,2\n", b"\n", bytes(5000), b"ot_ttn checkpoint 2\n"])
def test_non_checkpoint_file_is_rejected(path, content):
    path.write_bytes(content)
    with pytest.raises(ValueError, match="does not begin as an ot_ttn checkpoint"):
        resume_search(path)
    assert read_recorded_seed(path) is None
    assert path.read_bytes() == content


def test_unwritable_path_fails_before_any_trial(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path in (tmp_path, tmp_path / "no directory" / "checkpoint", tmp_path / "pipe"):
        assert read_recorded_seed(path) is None
        with pytest.raises(ValueError, match="cannot be written"):
            run_search(
                toys.single_round_search([Trial(toys.sleep_for_seconds, (0, tmp_path / "log"))]),
                None,
                Settings(0, checkpoint=path),
            )
    assert not (tmp_path / "log").exists()


def test_truncated_journal_keeps_complete_records(path, no_fsync):
    journal, ends, records = Journal(path, 5, {}), [path.stat().st_size], ["first", (2, 3.5), None]
    for record in records:
        journal.append(record)
        ends.append(path.stat().st_size)
    content = path.read_bytes()
    for size in range(len(content) + 1):
        path.write_bytes(content[:size])
        if 0 < size < ends[0]:
            with pytest.raises(ValueError, match="left intact"):
                Journal(path, 5, {})
        else:
            Journal(path, 5, {}).append("next")
            assert read_records(Journal(path, 5, {})) == [*records[: sum(end <= size for end in ends[1:])], "next"]


def test_journal_with_any_corrupt_byte_is_rejected(path):
    Journal(path, 5, {"data": 1}).append(np.arange(3.0))
    content = path.read_bytes()
    for position in range(len(content)):
        altered = bytearray(content)
        altered[position] ^= 1 << position % 8
        path.write_bytes(altered)
        with pytest.raises(ValueError, match="left intact"):
            Journal(path, 5, {"data": 1})
        assert path.read_bytes() == altered


def test_corrupt_checkpoint_gives_expected_result_or_raises(path, tmp_path, no_fsync):
    resume_search(path)
    resume_search(tmp_path / "other", seed=4)
    content, other_content, rng = path.read_bytes(), (tmp_path / "other").read_bytes(), np.random.default_rng(0)
    error_count = 0
    for _ in range(30):
        a, b = sorted(rng.integers(len(content), size=2))
        for tail in (b"", content[b:], bytes(b - a) + content[b:], rng.bytes(b - a), other_content[a:], content):
            path.write_bytes(content[:a] + tail)
            try:
                assert np.array_equal(resume_search(path)[0], EXPECTED)
            except ValueError as error:
                error_count += 1
                assert "left intact" in str(error)
                assert path.read_bytes() == content[:a] + tail
    assert 0 < error_count < 180


def test_journal_path_is_independent_of_later_chdir(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    journal = Journal("runs", 1, {})
    monkeypatch.chdir(tmp_path.parent)
    journal.append("kept")
    assert read_records(Journal(tmp_path / "runs", 1, {})) == ["kept"]


def test_trailing_zeros_drop_only_last_record(path, no_fsync):
    journal = Journal(path, 5, {})
    journal.append("first")
    end = path.stat().st_size
    journal.append("second")
    content = path.read_bytes()
    for size in range(end, len(content) + 1):
        path.write_bytes(content[:size].ljust(len(content) + size % 2 * 4096, b"\0"))
        Journal(path, 5, {}).append("next")
        assert read_records(Journal(path, 5, {})) == ["first", *["second"] * (size == len(content)), "next"]
