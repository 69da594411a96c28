"""Export of a surrogate to formats that run without Python."""
