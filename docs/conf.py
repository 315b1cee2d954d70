"""Sphinx settings. `make docs` also runs every notebook."""

import pymc_ksd

project = "pymc-ksd"
release = pymc_ksd.__version__
extensions = ["sphinx.ext.autodoc", "sphinx.ext.mathjax", "numpydoc", "myst_nb"]
exclude_patterns = ["_build", "**/.ipynb_checkpoints"]
html_theme = "pydata_sphinx_theme"

autodoc_typehints = "none"
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
numpydoc_show_class_members = False
nb_execution_mode = "force"
nb_execution_raise_on_error = True
nb_execution_timeout = 900
