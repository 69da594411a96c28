"""Gaussian processes whose Matern kernel is on learned combinations of the inputs.

Real simulators mostly depend on a few combinations of many inputs. So the kernel measures distances between embedded
points: each input alone, warped and scaled, and a few learned sums of functions of one input.
"""
