"""Validation and conversion of user input."""
