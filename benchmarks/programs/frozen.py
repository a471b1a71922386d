"""Builds frozen Python programs as PyInstaller does on Windows, where alone it can make them itself.

The bootloader, the loader modules and the icons are PyInstaller's; the DLLs and the standard library are
those of a Windows Python. A Linux Python of the same minor version compiles the modules.
"""

import io
import marshal
import random
import re
import struct
import zipfile
import zlib
from functools import cache

from programs import archives, resources
from programs.pins import fetch, home, run, tools

_COMPILER = """
import importlib.util, marshal, sys
compiled = {}
for name, source in marshal.loads(sys.stdin.buffer.read()).items():
    try:
        compiled[name] = marshal.dumps(compile(source, name.replace("/", "\\\\"), "exec"))
    except SyntaxError:
        pass
sys.stdout.buffer.write(marshal.dumps((importlib.util.MAGIC_NUMBER, compiled)))
"""
_IMPORT = re.compile(rb"^[ \t]*(?:from +(\.*)([\w.]*) +)?import +(\([\w,\s]+|[\w., ]+)", re.MULTILINE)
_UNUSED = re.compile(
    r"(^|/)(tests?|idlelib|lib2to3|site-packages|tkinter|turtle\w*|unittest|doctest|pdb)[/.]"
)
_BASE_LIBRARY = re.compile(
    r"(encodings/.*|collections/.*|re/.*|_collections_abc|_weakrefset|abc|codecs|copyreg|enum|functools|"
    r"genericpath|heapq|io|keyword|linecache|locale|ntpath|operator|os|posixpath|re|reprlib|sre_\w+|stat|"
    r"traceback|types|warnings|weakref)\.py"
)
_DLLS_OF = {
    "_hashlib": "libcrypto",
    "_ssl": "libssl",
    "_ctypes": "ffi-",
    "_bz2": "libbz2",
    "_lzma": "liblzma",
    "_sqlite3": "sqlite3",
}
_COMMON_IMPORTS = (
    "argparse, asyncio, csv, ctypes, json, logging, multiprocessing, sqlite3, subprocess, urllib.request"
)


def wrap(package, release, pin, folder):
    """An author keeps the same options, takes newer PyInstallers, and may move to a newer Python once."""
    chance, pythons, freezers = (
        random.Random(f"frozen {package}"),
        tools("task python"),
        tools("task pyinstaller"),
    )
    python = chance.randrange(len(pythons) - 1) + (release >= chance.randrange(2, 8))
    freezer = min(chance.randrange(len(freezers) - 1) + release // 2, len(freezers) - 1)
    files = {
        name: each for name, each in archives.members(fetch(pin), "").items() if ".dist-info/" not in name
    }
    script = "".join(
        f"import {_module(name)}\n" for name in files if name.endswith(".py") and "-" not in name
    )
    program = _freeze(
        freezers[freezer],
        pythons[python],
        files | {"main.py": script.encode()},
        windowed=chance.random() < 0.4,
        one_file=chance.random() < 0.85,
        icon=resources.own_icon(package) if chance.random() < 0.4 else None,
        strings=resources.version_strings(package, pin.version) if chance.random() < 0.3 else None,
    )
    (folder / f"{package}.exe").write_bytes(program)


def goodware(folder):
    """A trivial script for each PyInstaller, each with another Python, in the order of their age."""
    script = {"main.py": f"import {_COMMON_IMPORTS}\nprint('Hello')\n".encode()}
    pairs = zip(tools("goodware pyinstaller"), tools("goodware python"), strict=True)
    for index, (freezer, python) in enumerate(pairs):
        program = _freeze(freezer, python, script, windowed=index % 2, one_file=True)
        (folder / f"hello-{freezer.version}-python-{python.version}.exe").write_bytes(program)


def _freeze(freezer, python, files, *, windowed, one_file, icon=None, strings=None):
    kit, windows = archives.unpacked(freezer) / "PyInstaller", archives.unpacked(python)
    major, minor = map(int, python.version.split(".")[:2])
    loaders = {path.name: path.read_bytes() for path in sorted(kit.glob("loader/pyi*.py"))}
    loaders |= {path.name: path.read_bytes() for path in kit.glob("hooks/rthooks/pyi_rth_inspect.py")}
    library, magic, code = _standard_library(python)
    own = {name: each for name, each in files.items() if name.endswith(".py")} | loaders
    code = code | _compile(python, own)[1]
    imported, extensions = _imported(library | own, [*loaders, "main.py"])
    base = [name for name in library if _BASE_LIBRARY.fullmatch(name)]
    modules = sorted(imported & code.keys() - {*base, *loaders, "main.py"})

    scripts = sorted(
        ["struct.py", *loaders, "main.py"], key=lambda name: not name.startswith(("struct", "pyimod"))
    )
    entries = [
        (name[:-3], b"m" if name.startswith(("struct", "pyimod")) else b"s", code[name]) for name in scripts
    ]
    if one_file:
        binaries = [windows / f"python{major}{minor}.dll", *windows.glob("DLLs/*.pyd")]
        binaries = [path for path in binaries if path.suffix == ".dll" or path.stem in extensions]
        needed = ("vcruntime140", *(dll for module, dll in _DLLS_OF.items() if module in extensions))
        binaries += [path for path in _libraries(python) if path.name.startswith(needed)]
        entries += sorted((path.name, b"b", path.read_bytes()) for path in binaries)
        entries.append(
            ("base_library.zip", b"x", _zip({f"{name}c": magic + bytes(12) + code[name] for name in base}))
        )
        entries += [(name.replace("/", "\\"), b"x", each) for name, each in files.items() if name not in own]
    entries.append(("PYZ-00.pyz", b"z", _module_archive(magic, {name: code[name] for name in modules})))

    bootloader = next(kit.glob(f"bootloader/Windows-64bit*/{'runw' if windowed else 'run'}.exe")).read_bytes()
    icon = icon or (kit / f"bootloader/images/icon-{'windowed' if windowed else 'console'}.ico").read_bytes()
    program = resources.with_resources(bootloader, icon, _manifest(), strings)
    return program + _archive(entries, major, minor)


def _libraries(python):
    """The DLLs that a Python needs. Of each library, there is an older and a newer release."""
    pins = tools("new dlls" if int(python.version.split(".")[1]) > 10 else "old dlls")
    return [path for pin in pins for path in archives.unpacked(pin).glob("Library/bin/*.dll")]


@cache
def _manifest():
    source = archives.unpacked(tools("goodware pyinstaller")[-1]) / "PyInstaller/utils/win32/winmanifest.py"
    return re.search(rb"<\?xml.*?</assembly>", source.read_bytes(), re.DOTALL)[0]


@cache
def _standard_library(python):
    """The sources by path, the magic number of their bytecode, and the bytecode by path."""
    root = archives.unpacked(python) / "Lib"
    paths = {path.relative_to(root).as_posix(): path for path in sorted(root.rglob("*.py"))}
    sources = {name: path.read_bytes() for name, path in paths.items() if not _UNUSED.search(name)}
    return sources, *_compile(python, sources)


def _compile(python, sources):
    version = python.version.rpartition(".")[0]
    prefix = home() / "pythons" / version
    if not (prefix / "bin/python").exists():
        source = "--override-channels", "--channel", "conda-forge", f"python={version}"
        run("micromamba", "create", "--yes", "--no-pyc", "--prefix", prefix, *source)
    command = prefix / "bin/python", "-s", "-c", _COMPILER
    return marshal.loads(run(*command, input=marshal.dumps(sources), env={"PYTHONHASHSEED": "0"}))


def _module(path):
    return path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")


def _imported(sources, starts):
    """The paths of all that `starts` import, and the names that have no source, such as extension modules."""
    paths = {_module(path): path for path in sources}
    found, missing, waiting = set(starts), set(), list(starts)
    while waiting:
        path = waiting.pop()
        for dots, parent, names in _IMPORT.findall(sources[path]):
            package = path.split("/")[: -len(dots)] if dots else []
            for name in re.findall(rb"[\w.]+", names):
                parts = [*package, *filter(None, (parent + b"." + name).decode().split("."))]
                for module in (".".join(parts[: at + 1]) for at in range(len(parts))):
                    if module not in paths:
                        missing.add(module)
                    elif paths[module] not in found:
                        found.add(paths[module])
                        waiting.append(paths[module])
    return found, missing


_compressed = cache(zlib.compress)


def _zip(files):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name, each in files.items():
            archive.writestr(zipfile.ZipInfo(name), each)
    return content.getvalue()


def _module_archive(magic, code):
    """PyInstaller's PYZ format."""
    header_size, contents, body = 17, [], bytearray()
    for path, each in code.items():
        packed = _compressed(each, 6)
        contents.append(
            (_module(path), (int(path.endswith("__init__.py")), header_size + len(body), len(packed)))
        )
        body += packed
    header = b"PYZ\0" + magic + struct.pack("!i", header_size + len(body))
    return header.ljust(header_size, b"\0") + body + marshal.dumps(contents)


def _archive(entries, major, minor):
    """PyInstaller's CArchive format: the entries, a table of contents, and a cookie that points to both."""
    body, contents = bytearray(), b""
    for name, kind, content in entries:
        is_packed = kind != b"z"
        stored = _compressed(content, 9) if is_packed else content
        size = (18 + len(name.encode()) + 16) // 16 * 16
        fields = size, len(body), len(stored), len(content), is_packed, kind, name.encode()
        contents += struct.pack(f"!4IBc{size - 18}s", *fields)
        body += stored
    cookie = struct.Struct("!8s4I64s")
    sizes = len(body) + len(contents) + cookie.size, len(body), len(contents)
    dll = f"python{major}{minor}.dll".encode()
    return body + contents + cookie.pack(b"MEI\014\013\012\013\016", *sizes, 100 * major + minor, dll)
