"""Scalar arguments: counts, indices, confidence levels, seeds and the keywords of a search."""

import numbers
import os
from collections.abc import Sequence
from typing import Any

import openturns as ot

from ot_ttn.search import Settings, read_recorded_seed


def read_count(value: Any, label: str, minimum: int = 1, maximum: int | None = None) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{label} must be an integer, not {value!r}")
    if int(value) < minimum or (maximum is not None and int(value) > maximum):
        expected = f"at least {minimum}" if maximum is None else f"from {minimum} to {maximum}"
        raise ValueError(f"{label} must be {expected}, not {value}")
    return int(value)


def read_index(value: Any, names: Sequence[str], label: str) -> int:
    """Return the index in `names` of an input or an output, which `value` gives by index or by name."""
    if not isinstance(value, str):
        return read_count(value, f"the index of an {label}", 0, len(names) - 1)
    if names.count(value) != 1:
        raise ValueError(f"{value!r} does not name one {label}: the names are {list(names[:50])}")
    return names.index(value)


def read_indices(values: Any, names: Sequence[str], label: str) -> list[int]:
    """Return the indices of one or several distinct inputs or outputs."""
    is_sequence = hasattr(values, "__len__") and not isinstance(values, str) and getattr(values, "shape", None) != ()
    indices = [read_index(value, names, label) for value in (values if is_sequence else [values])]
    if not indices or len(set(indices)) < len(indices):
        raise ValueError(f"expected one or more distinct {label}s, not {indices}")
    return indices


def read_confidence_level(value: Any) -> float:
    if read_positive(value, "the level") >= 1:
        raise ValueError(f"the level must be between 0 and 1, such as 0.95, not {value}")
    return float(value)


def read_positive(value: Any, label: str) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{label} must be a number, not {value!r}")
    if not float(value) > 0:
        raise ValueError(f"{label} must be positive, not {value}")
    return float(value)


def read_seed(seed: Any) -> int:
    """Return `seed`, or if it is None a draw of `ot.RandomGenerator`, so that `SetSeed` makes a study repeatable."""
    if seed is None:
        return int(ot.RandomGenerator.IntegerGenerate(1, 2**31)[0])  # a bound of 2**32 kills the interpreter
    return read_count(seed, "seed", minimum=0)


def read_settings(seed: Any, client: Any, time_limit: Any, checkpoint: Any, progress: Any) -> Settings:
    """Validate the keywords that all searches share."""
    if checkpoint is not None and not isinstance(checkpoint, str | os.PathLike):
        raise TypeError(f"checkpoint must be a path, not a {type(checkpoint).__name__}")
    if progress not in (None, True, False):
        raise TypeError(f"progress must be True, False or None, not {progress!r}")
    time_limit_seconds = None if time_limit is None else read_positive(time_limit, "time_limit")
    new_seed = read_seed(seed)  # also when resuming, so that the rest of the study gets the same random numbers
    recorded_seed = read_recorded_seed(checkpoint) if seed is None and checkpoint is not None else None
    return Settings(
        new_seed if recorded_seed is None else recorded_seed, client, time_limit_seconds, checkpoint, progress
    )
