"""A learned density, and what is computed from it."""
