"""Builds the manual as a site: `sphinx-build -W docs build/site`, with jaxgpu installed."""

project = "jaxgpu"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "sphinx_rtd_theme"
html_show_copyright = False
myst_heading_anchors = 2

# Docstrings put code in single backticks.
default_role = "literal"
autodoc_default_options = {"members": True}
autodoc_member_order = "bysource"
autodoc_preserve_defaults = True
# Spelt out, `ArrayLike` takes three lines. The docstrings give the shapes.
autodoc_typehints = "none"
napoleon_use_ivar = True
