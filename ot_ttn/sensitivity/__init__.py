"""Sensitivity indices for dependent inputs: exact between independent blocks, and by Monte Carlo within a block."""
