"""Higher-order principal component analysis of a costly function, for `acquisition/leaves_to_root.py`."""
