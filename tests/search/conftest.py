import pytest
import torch

from bytewall.search.search import search
from tests.imitations import write_corpus

GRID = "budget = [0, 0.03]\ndense_dropout = [0, 0.3]\ninput_dropout = [0]\nepochs = [1, 2]\n"


class SmallSearch:
    """An adaptive search of eight models, finished once in `out`, and ways to repeat it elsewhere."""

    def __init__(self, folder):
        self.data, self.grid = write_corpus(folder / "échantillons", 15, 2048), folder / "grid.toml"
        self.grid.write_text(GRID)
        self.options = {"scenario": "adaptive", "grid": self.grid, "epoch_steps": 4, "targets": 3}
        self.options |= {"iterations": 2, "device": "cpu"}
        self.out = folder / "out"
        self.result = self.run(self.out)

    def run(self, out, **changes):
        threads = torch.get_num_threads()
        torch.set_num_threads(1)  # as on a worker, so that sums are taken in the same order
        try:
            local = {} if "scheduler" in changes else {"workers": 1}
            return search(changes.pop("data", self.data), out, **self.options | local | changes)
        finally:
            torch.set_num_threads(threads)

    def command(self, out):
        flags = [
            part for name, value in self.options.items() for part in (f"--{name.replace('_', '-')}", value)
        ]
        return [str(each) for each in ("search", self.data, "--out", out, *flags)]


@pytest.fixture(scope="session")
def small(tmp_path_factory):
    return SmallSearch(tmp_path_factory.mktemp("search"))
