"""Every ```bash and ```python example in the manual runs, and every link leads somewhere."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import bytewall
from tests.imitations import write_corpus
from tests.labels.families import write_families
from tests.months import write_months

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"^```(bash|python)\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


@pytest.fixture(scope="module")
def workplace(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual")
    write_families(folder / "families", {"zbot": 60, "winwebsec": 60, "zeroaccess": 60})
    bytewall.train(write_corpus(folder / "samples"), folder / "model.safetensors", arch="malconv", epochs=3)
    write_months(folder)
    return folder


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, workplace, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(workplace, tmp_path / "work"))
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    for language, code in examples(page):
        if language == "python":
            exec(code, {"__name__": "example"})
        elif "clamdscan" not in code or shutil.which("clamdscan"):
            done = subprocess.run(["bash", "-ec", code], capture_output=True, text=True, timeout=600)
            assert done.returncode == 0 and "exit code 2" not in done.stdout, code + done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
