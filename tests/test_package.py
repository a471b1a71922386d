import ast
import inspect
import subprocess
import sys
from pathlib import Path

import bytewall


def test_modules_import_from_under_the_functions_of_the_same_name():
    code = """
import bytewall.search.grid as grid
import bytewall.explain.blocks as blocks
import bytewall
print(grid.__name__, blocks.__name__, type(bytewall.search).__name__, type(bytewall.explain).__name__)
"""
    printed = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert printed.split() == ["bytewall.search.grid", "bytewall.explain.blocks", "function", "function"]


def test_type_checkers_are_told_of_every_name():
    source = ast.parse(Path(bytewall.__file__).read_text("utf-8"))
    imports = [node for node in ast.walk(source) if isinstance(node, ast.ImportFrom)]
    told = {name.asname: node.module for node in imports for name in node.names if name.asname}
    assert told == {name: inspect.getmodule(getattr(bytewall, name)).__name__ for name in bytewall.__all__}
