"""The search for a density."""
