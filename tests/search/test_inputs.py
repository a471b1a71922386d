"""Grid files and tables of success rates."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bytewall.errors import BytewallError
from bytewall.search.grid import read_grid
from bytewall.search.results import Candidate
from bytewall.search.supplied import read_success_rates

MODELS = [Candidate(name) for name in ("a", "b", "c", "modèle 1.5")]
RATES = {"ipr": 0.25, "disp-0.01": 0.5, "disp-0.05": 0.75}


def test_the_default_grid_is_the_papers():
    candidates = read_grid(None).candidates()
    assert len({each.name for each in candidates}) == 375
    assert {each.budget for each in candidates} == {0, 0.0025, 0.005, 0.01, 0.03}


def test_a_grid_file_may_repeat_and_omit(tmp_path):
    (tmp_path / "g.toml").write_text("budget = [0.03, 0, 0.0]\nepochs = 2\n", encoding="utf-8-sig")
    grid = read_grid(tmp_path / "g.toml")
    assert (grid.budget, grid.epochs, len(grid.candidates())) == ((0.0, 0.03), (2,), 50)


@given(st.lists(st.floats(0, 0.5), min_size=1, max_size=4))
def test_distinct_settings_have_distinct_names(budgets):
    assert len({each.name for each in read_grid({"budget": budgets}).candidates()}) == 75 * len(set(budgets))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("budgets = [0.01]", "has no 'budgets'"),
        ("budget = []", "must list numbers"),
        ("budget = ['1%']", "must list numbers"),
        ("budget = [3]", "0.03 is 3%"),
        ("budget = [nan]", "is a fraction"),
        ("epochs = [1.5]", "whole numbers"),
        ("epochs = [0]", "above 0"),
        ("epochs = [true]", "whole numbers"),
        ("budget: 1", "not TOML"),
    ],
)
def test_a_bad_grid_is_refused(tmp_path, text, message):
    (tmp_path / "g.toml").write_text(text)
    with pytest.raises(BytewallError, match=rf"g\.toml: .*{message}"):
        read_grid(tmp_path / "g.toml")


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
