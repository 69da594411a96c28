"""Saved files, pickles and the events of a study, in one versioned format."""

from ot_ttn.storage.files import FilePath, load, reduce_object, register_reader, save_object, write_bytes
from ot_ttn.storage.migrations import read_event

__all__ = ["FilePath", "load", "read_event", "reduce_object", "register_reader", "save_object", "write_bytes"]
