"""The regression, its result and its sensitivity indices."""
