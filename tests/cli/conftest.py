from pathlib import Path
from types import SimpleNamespace

import pytest

import bytewall
from tests.imitations import write_corpus


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """A corpus and two models that have learnt it, in a folder with a non-ASCII name."""
    folder = tmp_path_factory.mktemp("données 样本")
    samples = write_corpus(folder / "samples", 20)
    bytewall.train(samples, folder / "malconv", arch="malconv", method="plain", epochs=6)
    bytewall.train(samples, folder / "certified", arch="certified", method="plain", epochs=30)
    ranked = sorted(bytewall.scan(folder / "malconv", samples), key=lambda verdict: verdict.score)
    return SimpleNamespace(
        samples=samples,
        model=folder / "malconv",
        certified=folder / "certified",
        benign=Path(ranked[0].path),
        malicious=Path(ranked[-1].path),
    )
