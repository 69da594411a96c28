"""Build with `sphinx-build -W docs docs/_build`. It runs the examples; `-D plot_gallery=0` skips them."""

import logging

import ot_ttn

# Sphinx lowers the root logger's level, which would print thousands of lines from the examples' libraries.
for library in ("distributed", "skfem"):
    logging.getLogger(library).setLevel(logging.WARNING)

project = "ot_ttn"
release = ot_ttn.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinx_gallery.gen_gallery"]
exclude_patterns = ["_build"]
html_theme = "furo"
myst_heading_anchors = 3
autodoc_member_order = "bysource"
autodoc_typehints = "none"
autodoc_inherit_docstrings = False
default_role = "literal"
sphinx_gallery_conf = {
    "examples_dirs": "../examples",
    "gallery_dirs": "auto_examples",
    "filename_pattern": r"\.py",
    "within_subsection_order": "FileNameSortKey",
    "download_all_examples": False,
}
