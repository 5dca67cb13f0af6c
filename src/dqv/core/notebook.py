"""Showing things in a Jupyter notebook. IPython is there whenever one is."""

import importlib
from typing import Any

import rich.console


def is_open() -> bool:
    return rich.console.Console().is_jupyter


def ipython_display() -> Any:
    return importlib.import_module("IPython.display")
