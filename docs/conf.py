"""Sphinx settings. The notebooks are shown as committed; the tests run them."""

project = "ppv"
author = "The ppv developers"
html_theme = "sphinx_book_theme"
html_title = "ppv"
html_show_copyright = False
extensions = ["myst_nb", "numpydoc", "sphinx.ext.autodoc"]
exclude_patterns = ["_build", "**/.ipynb_checkpoints"]
default_role = "code"
nb_execution_mode = "off"
myst_heading_anchors = 3
autodoc_typehints = "none"
autodoc_default_options = {"members": True, "inherited-members": "tuple, BaseException"}
numpydoc_show_class_members = False
