"""Pools of several architectures, and of the user's own modules."""

import json
import random
import subprocess
import sys

import pytest
import torch

import bytewall
from bytewall.corpus.loading import load_corpus
from bytewall.corpus.splits import split
from bytewall.errors import BytewallError
from bytewall.evaluation.evaluate import evaluate_samples
from tests.rules.families import variant, write_families
from tests.training.test_training import Own, weights

QUICK = {"epoch_steps": 4, "targets": 3, "iterations": 2, "workers": 1, "device": "cpu"}
OWN_FILE = """
from torch import nn

WIDTH = 8

class Mine(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.grams = nn.Embedding(257, 4), nn.Conv1d(4, WIDTH, 8, 8)

    def classify(self, embedded):
        return self.grams(embedded.transpose(1, 2)).amax(2).sum() / WIDTH
"""


@pytest.fixture(scope="module")
def labels(tmp_path_factory):
    def content(family, number):  # with enough steady code that twenty small edits cannot hide it
        return variant(family, number, extra=random.Random(family).randbytes(4000))

    return write_families(tmp_path_factory.mktemp("families"), range(6), content=content)


def test_a_mixed_pool_is_ranked_by_evaluates_own_figures(labels, tmp_path):
    grid, budgets = {"arch": ["rules", "certified", "malconv"], "epochs": 1}, [0.005, 0.02]
    result = bytewall.search(labels, tmp_path, grid=grid, budgets=budgets, **QUICK)
    by_name = {each.candidate.name: each for each in result.standings}
    assert by_name.keys() == {"rules", "certified", "malconv"} and result.architecture == "rules"
    assert by_name["rules"].proxies.keys() == {"thresh", "TPR"} and not by_name["malconv"].certified

    rules, trained = bytewall.load(result.model), bytewall.train(labels).detector
    assert rules.threshold == trained.threshold and len(rules.scorer) == len(trained.scorer)
    validation = split(load_corpus(labels).samples, 0).validation
    plain = evaluate_samples(rules, validation, budgets=budgets, targets=3, iterations=2, self_checks=False)
    assert result.best.measured["worst_case_tpr"] == plain.worst_case_tpr
    loser = by_name["certified"]
    assert loser.measured["worst_case_tpr"] < loser.tpr
    assert result.best.measured["tpr_at_budget"] == plain.bracket["0.02"].measured
    assert result.best.certified == plain.certified and list(result.test.certified) == ["0.005", "0.02"]

    (tmp_path / "search.json").unlink()
    again = bytewall.search(labels, tmp_path, grid=grid, budgets=budgets, objective="certified", **QUICK)
    assert (again.best.candidate.name, again.models_attacked) == ("rules", 1)
    assert "certified at 2%" in bytewall.write_report(again, tmp_path).read_text("utf-8")


def test_one_model_of_rules_needs_neither_torch_nor_a_cluster(labels, tmp_path):
    script = f"""
import sys, bytewall
found = bytewall.search({str(labels)!r}, {str(tmp_path)!r}, arch="rules", targets=2, iterations=2)
print(bytewall.proxies(found.model, {str(labels)!r}).TPR, {{"torch", "distributed"}} & sys.modules.keys())
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["1.0", "set()"]


def test_a_higher_fpr_in_the_grid_is_brought_down_to_the_others(small, tmp_path):
    grid = {"fpr": [0.001, 0.9], "epochs": 1, "budget": 0}
    result = small.run(tmp_path, grid=grid, scenario="admissible", attacks="kreuk")
    assert len({each.proxies["thresh"] for each in result.standings}) == 1
    assert result.notes[0].endswith(": malconv-fpr0.9.")


def test_rules_that_flag_everything_get_a_threshold_like_trains(labels, tmp_path):
    rules = bytewall.train(labels).detector
    trained, rules.threshold = rules.threshold, 0.0
    rules.save(tmp_path / "models" / "jumpy.safetensors")
    options = {"models": tmp_path / "models", "objective": "certified", "attacks": "none"}
    result = bytewall.search(labels, tmp_path / "out", **options, **QUICK)
    assert result.test.threshold == trained and result.test.fpr == 0


def test_each_model_starts_from_the_users_weights_and_leaves_them_alone(small, tmp_path):
    module, options = Own(), {"scenario": "admissible", "attacks": "kreuk"}
    grid = {"learning_rate": [1e-9, 0.02], "epochs": [1, 2], "method": "plain"}
    before = torch.cat([each.flatten() for each in module.state_dict().values()])
    small.run(tmp_path, arch=module, grid=grid, **options)
    slow, fast = (
        weights(
            bytewall.load(tmp_path / "models" / f"Own-learning_rate{rate}-epochs2.safetensors", module=Own())
        )
        for rate in grid["learning_rate"]
    )
    assert torch.equal(before, torch.cat([each.flatten() for each in module.state_dict().values()]))
    assert torch.allclose(slow, before, atol=1e-6) and not torch.allclose(fast, before, atol=1e-3)
    with pytest.raises(BytewallError, match="differs in modules"):
        small.run(tmp_path, arch=Own(), grid=grid, **options)


def test_the_command_takes_a_module_from_a_file(small, tmp_path, cli):
    (tmp_path / "mine.py").write_text(OWN_FILE)
    (tmp_path / "grid.toml").write_text("arch = ['Mine']\nseed = [0, 1]\nepochs = 1")
    options = "--epoch-steps", 4, "--targets", 2, "--iterations", 2, "--attacks", "kreuk", "--json"
    mine = "--arch", f"{tmp_path / 'mine.py'}:Mine"
    command = (
        "search",
        small.data,
        "--out",
        tmp_path / "out",
        "--grid",
        tmp_path / "grid.toml",
        *mine,
        *options,
    )
    first, resumed = (json.loads(cli(*command, "--workers", workers).stdout) for workers in (2, 1))
    assert first["standings"] == resumed["standings"]
    assert len({each["proxies"]["thresh"] for each in first["standings"]}) == 2

    ranking = "search", small.data, "--models", tmp_path / "out" / "models", "--workers", 1, *options
    assert "--arch FILE.py:NAME" in cli(*ranking, "--out", tmp_path / "unnamed").stderr
    ranked = json.loads(cli(*ranking, "--out", tmp_path / "named", *mine).stdout)
    assert [each["candidate"]["arch"] for each in ranked["standings"]] == ["Mine", "Mine"]
