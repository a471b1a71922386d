"""Compiles Free Pascal's examples for Windows. The goodware lacks this toolchain, as it lacks most others.

The examples have no history, so a "release" is the same source under other compiler options.
"""

import shutil
import tempfile
from pathlib import Path

from programs import archives
from programs.pins import run, tools

OPTIONS = "-O-", "-O1 -Cr", "-O1", "-O2 -Cr"


def compile_example(source, release, folder):
    """`source` is the example's path in Debian's packages."""
    root = archives.unpacked(*tools("pascal"))
    compiler = next(root.glob("usr/lib/*/fpc/*/ppcx64"))
    units = f"-Fu{compiler.parent}/units/x86_64-win64/*"
    with tempfile.TemporaryDirectory() as scratch:
        options = "-n", "-Twin64", "-Mobjfpc", "-XX", "-Xs", *OPTIONS[release].split()
        run(compiler, *options, units, f"-FE{scratch}", root / source)
        shutil.move(next(Path(scratch).glob("*.exe")), folder)
