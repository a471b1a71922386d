"""Grid files and tables of success rates."""

from dataclasses import fields

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bytewall.errors import BytewallError
from bytewall.networks.training.settings import NetworkSettings
from bytewall.rules.learning.settings import RuleSettings
from bytewall.search.grid import read_grid, recipes
from bytewall.search.pools.architectures import Architectures
from bytewall.search.ranking.success_rates import read_success_rates
from bytewall.search.results import Candidate
from tests.training.test_training import Own

MODELS = [Candidate(name) for name in ("a", "b", "c", "modèle 1.5")]
RATES = {"ipr": 0.25, "disp-0.01": 0.5, "disp-0.05": 0.75}


def models_of(grid, arch="malconv"):
    architectures = Architectures()
    given = architectures.given(arch)
    return {
        each.name: own.settings for each, own in recipes(read_grid(grid, architectures), given, {}).items()
    }


def test_the_default_grid_is_the_papers():
    models = models_of(None)
    assert len(models) == 375 and {each.budget for each in models.values()} == {0, 0.0025, 0.005, 0.01, 0.03}
    assert [len(models_of(None, arch)) for arch in ("rules", "certified", Own)] == [1, 75, 75]


def test_a_grid_file_may_repeat_and_omit(tmp_path):
    (tmp_path / "g.toml").write_text("budget = [0.03, 0, 0.0]\nepochs = 2\n", encoding="utf-8-sig")
    models = models_of(tmp_path / "g.toml").values()
    assert len(models) == 50 and {(each.budget, each.epochs) for each in models} == {(0, 2), (0.03, 2)}


def test_each_architecture_takes_only_the_settings_that_change_it(caplog):
    grid = {"arch": ["Rules", "certified", "malconv"], "budget": [0, 0.01], "bound-budget": [0.01, 0.05]}
    assert list(models_of(grid | {"tolerate_flips": [0, 1], "attacks": ["ipr", "disp"]})) == [
        *("rules-tolerate_flips0", "rules-tolerate_flips1"),
        *("certified-bound_budget0.01", "certified-bound_budget0.05"),
        *("malconv-budget0.0", "malconv-budget0.01"),
    ]
    assert caplog.messages == ["attacks: has no effect on any model of this grid"]


def test_the_tables_of_a_grid_share_the_lists_above_them(tmp_path):
    parts = "[[grid]]\narch = 'rules'\n[[grid]]\nmethod = 'adversarial'\nattacks = ['ipr', ['ipr', 'disp']]"
    (tmp_path / "g.toml").write_text(f"fpr = 0.01\n{parts}")
    models = models_of(tmp_path / "g.toml")
    assert list(models) == ["rules", "malconv-disp+ipr", "malconv-ipr"]
    assert {each.fpr for each in models.values()} == {0.01}


TYPES = {each.name: str(each.type) for kind in (NetworkSettings, RuleSettings) for each in fields(kind)}


@pytest.mark.parametrize("name", sorted(TYPES.keys() - {"arch", "goodware"}))
def test_every_setting_can_be_varied(name):
    kind = TYPES[name]
    values = [0.01, 0.02] if "float" in kind else [False, True] if "bool" in kind else [1, 2]
    values = {"method": ["greedy", "plain"], "attacks": [("disp",), ("ipr",)]}.get(name, values)
    method = "greedyblock" if name == "augmented_files" else "adversarial"
    models = models_of({"arch": ["rules", "certified"], "method": method, name: values})
    assert set(values) <= {getattr(each, name, None) for each in models.values()}


PART = st.fixed_dictionaries(
    {"arch": st.sampled_from(["rules", "certified", "malconv"])},
    optional={
        "budget": st.lists(st.sampled_from([0, 1e-5, 0.03]), min_size=1),
        "method": st.sampled_from(["plain", "greedyblock"]),
        "epochs": st.lists(st.integers(1, 3), min_size=1),
    },
)


@given(st.lists(PART, min_size=1, max_size=4))
def test_a_grid_has_each_model_of_its_parts_once(parts):
    models = models_of(parts)
    assert len(models) == len(set(models.values()))
    assert set(models.values()) == {each for part in parts for each in models_of(part).values()}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("budgets = [0.01]", "has no 'budgets'"),
        ("budget = []", "at least one value"),
        ("budget = ['1%']", "must list numbers"),
        ("budget = [3]", "0.03 is 3%"),
        ("budget = [nan]", "is a fraction"),
        ("epochs = [1.5]", "whole numbers"),
        ("epochs = [0]", "above 0"),
        ("epochs = [true]", "whole numbers"),
        ("arch = ['resnet']", "unknown architecture"),
        ("arch = ['own.py:Own']", "unknown architecture"),
        ("attacks = [1]", "mixes of attacks"),
        ("method = ['best']", "unknown method"),
        ("grid = [1]", "each part"),
        ("budget: 1", "not TOML"),
    ],
)
def test_a_bad_grid_is_refused(tmp_path, text, message):
    (tmp_path / "g.toml").write_text(text)
    with pytest.raises(BytewallError, match=rf"g\.toml: .*{message}"):
        models_of(tmp_path / "g.toml")


def test_a_huge_grid_is_refused_before_it_is_built():
    with pytest.raises(BytewallError, match="1,000,000,000 combinations"):
        models_of(dict.fromkeys(["seed", "epochs", "batch_size"], range(1, 1001)))


def table(tmp_path, header, row, *, extra="", models=MODELS, encoding="utf-8"):
    rows = [row(model.name, attack, rate) for model in models for attack, rate in RATES.items()]
    (tmp_path / "rates.csv").write_bytes("\r\n".join([header, *rows, extra]).encode(encoding))
    return tmp_path / "rates.csv"


@pytest.mark.parametrize(
    ("header", "row", "encoding"),
    [
        ("model,attack,success", "{},{},{}".format, "utf-8"),
        (
            "Our runs;;\r\nModel ;Attack;Success",
            lambda m, a, r: f"{m};{a.upper()};0,{100 * r:.0f}",
            "utf-8-sig",
        ),
        ("success,model,attack,,", lambda m, a, r: f'{r:.1%},"C:\\runs\\{m}.safetensors",{a},,', "cp1252"),
    ],
)
def test_success_rates_as_spreadsheets_save_them(tmp_path, header, row, encoding):
    path = table(tmp_path, header, row, encoding=encoding)
    outcomes = read_success_rates(path, MODELS, "cp1252" if encoding == "cp1252" else "utf-8-sig")
    assert list(outcomes) == MODELS
    for own in outcomes.values():
        assert [own[name] for name in ("ipr", "disp", "robustness", "mean_robustness")] == [
            0.25,
            0.625,
            0.25,
            0.5,
        ]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"extra": "z,ipr,0.5"}, "line 14: there is no model 'z'"),
        ({"extra": "a,ipr,0.5"}, "already has a row"),
        ({"extra": "a,kreuk,0.5"}, "b has no row for kreuk"),
        ({"extra": "a,kreuk,25"}, "0.25 or 25%, not '25'"),
        ({"extra": "a,kreuk,"}, "0.25 or 25%"),
        ({"models": MODELS[:2]}, "needs 4 or more"),
        ({"header": "model,ipr,disp"}, "columns model, attack and success"),
    ],
)
def test_a_bad_table_is_refused(tmp_path, changes, message):
    path = table(tmp_path, **{"header": "model,attack,success", "row": "{},{},{}".format} | changes)
    with pytest.raises(BytewallError, match=message):
        read_success_rates(path, MODELS, "utf-8")
