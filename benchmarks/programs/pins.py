"""Pinned packages: fetched with each registry's own client, checked against their hashes, never installed."""

import csv
import hashlib
import json
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from bytewall.standin.cache import cache_folder


@dataclass(frozen=True)
class Pin:
    registry: str
    name: str
    version: str
    target: str  # a wheel's Python and platform, a Debian suite, or a conda package's platform and build
    file: str
    sha256: str


def table(name):
    """Each row of one of the tables in this folder, with its pin."""
    text = Path(__file__).with_name(f"{name}.tsv").read_text("utf-8")
    rows = csv.DictReader(text.splitlines(), delimiter="\t")
    return [(row, Pin(*(row[column] for column in Pin.__annotations__))) for row in rows]


def tools(use):
    """The pins of tools.tsv that have this use, in the table's order."""
    return [pin for row, pin in table("tools") if row["use"] == use]


def home():
    return cache_folder() / "programs"


def filled(folder, fill):
    """The folder that `fill` fills, if it is not there yet. It appears whole or not at all."""
    if not folder.is_dir():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=home()) as scratch:
            (partial := Path(scratch, "partial")).mkdir()
            fill(partial)
            partial.rename(folder)
    return folder


def fetch(pin):
    """The path of the package's archive."""
    path = home() / "downloads" / pin.registry / pin.file
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=home()) as folder:
            _CLIENTS[pin.registry](pin, Path(folder))
            if not (found := next(Path(folder).rglob(pin.file), None)):
                raise SystemExit(f"{pin.file}: its registry no longer gives this file")
            shutil.move(found, path)
    if hashlib.sha256(path.read_bytes()).hexdigest() != pin.sha256:
        path.unlink()
        raise SystemExit(f"{pin.file} did not have its pinned hash. Run again to download it afresh.")
    return path


def run(*command, **options):
    try:
        done = subprocess.run([str(word) for word in command], capture_output=True, **options)
    except FileNotFoundError:
        raise SystemExit(f"The benchmark's programs need `{command[0]}`. Install it and run again.") from None
    if done.returncode:
        said = (done.stdout + done.stderr).decode(errors="replace")
        raise SystemExit(f"`{' '.join(map(str, command))}` failed:\n{said[-2000:]}")
    return done.stdout


def _pip(pin, folder):
    python, platform = pin.target.split()
    target = "--python-version", python, "--platform", platform, "--abi", pin.file.split("-")[-2]
    options = "--no-deps", "--only-binary", ":all:", "--ignore-requires-python", "--dest", folder
    run(sys.executable, "-m", "pip", "download", *target, *options, f"{pin.name}=={pin.version}")


def _npm(pin, folder):
    run("npm", "pack", "--ignore-scripts", f"{pin.name}@{pin.version}", cwd=folder)


def _micromamba(pin, folder):
    """By its address, since asking by name would also need all its dependencies to be at hand."""
    platform, build = pin.target.split()
    source = "--platform", platform, "--override-channels", "--channel", "conda-forge"
    found = json.loads(run("micromamba", "search", "--json", *source, f"{pin.name}=={pin.version}={build}"))
    addresses = [each["url"] for each in found["result"]["pkgs"] if each["fn"] == pin.file]
    options = "--yes", "--download-only", "--root-prefix", folder, "--name", "unused"
    run("micromamba", "create", *options, *addresses)


def _apt(pin, folder):
    """From the system's Debian mirror, but with lists of its own, so that any suite can be asked for."""

    def options(state):
        places = {"Etc::SourceList": "sources.list", "Etc::SourceParts": "none", "State::Lists": "lists"}
        return [f"-oDir::Cache={state}", *(f"-oDir::{key}={state / name}" for key, name in places.items())]

    def update(state):
        known = run("apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian").decode().split()
        if not known:
            raise SystemExit(
                "The benchmark's programs need Debian's packages. Run `apt-get update` on Debian."
            )
        keyring = "/usr/share/keyrings/debian-archive-keyring.gpg"
        (state / "sources.list").write_text(
            f"deb [arch=amd64 signed-by={keyring}] {known[0]} {pin.target} main\n"
        )
        (state / "lists/partial").mkdir(parents=True)
        run("apt-get", *options(state), "update")

    state = filled(home() / "apt" / pin.target, update)
    run("apt-get", *options(state), "download", f"{pin.name}={pin.version}", cwd=folder)


_CLIENTS = {"pypi": _pip, "npm": _npm, "debian": _apt, "conda": _micromamba}
