"""Graphs and summaries."""
