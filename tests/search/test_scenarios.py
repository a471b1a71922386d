"""The scenarios on a pool whose figures are made up, so that the right answer is known."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bytewall.errors import BytewallError
from bytewall.results import Rate
from bytewall.search.grid import PAPER_GRID, read_grid, recipes
from bytewall.search.pools.architectures import Architectures
from bytewall.search.ranking.assessment import assess, cautions, standings
from bytewall.search.ranking.outcomes import Measurement
from bytewall.search.ranking.pool import Pool
from bytewall.search.ranking.predictor import Predictor
from bytewall.search.ranking.scenarios import SCENARIOS, Search
from bytewall.search.results import PROXY_NAMES


def strength(model):
    return (
        15 * model.budget + 0.1 * model.epochs + 0.1 * model.input_dropout - 0.07 * model.dense_dropout + 0.1
    )


class PlantedPool(Pool):
    """Heavy input dropout looks most robust, but detects too little. Kreuk's success misleads."""

    def __init__(self, grid=None, tpr=lambda model: 0.5 if model.input_dropout > 0.5 else 0.9):
        known = Architectures()
        super().__init__(recipes(read_grid(grid, known), known.given("malconv"), {}))
        self.tpr = tpr

    def _inspect(self, candidates):
        blank = dict.fromkeys(PROXY_NAMES, 0.0)
        return [
            blank | {"TPR": self.tpr(each), "IG_nord": 2 * strength(each), "kreukmean": each.budget}
            for each in candidates
        ]

    def _attack(self, candidates):
        assert set(candidates) <= set(self.proxies)
        survivors = [round(10_000 * strength(each)) for each in candidates]
        return [
            Measurement(
                {"ipr": Rate(10_000 - n, 10_000)},
                {
                    "robustness": Rate(n, 10_000),
                    "worst_case_robustness": Rate(0, 9),
                    "worst_case_tpr": Rate(0, 9),
                    "tpr_at_budget": Rate(0, 9),
                },
            )
            for n in survivors
        ]


class MixedPool(PlantedPool):
    """The paper's grid, in which nothing survives the worst case, and ten certified models.

    The higher such a model's seed, the less it detects, and the more of that survives.
    """

    def __init__(self):
        super().__init__([dict(PAPER_GRID), {"arch": "certified", "seed": range(10)}])
        self.certified_budgets = ["0.01", "0.05"]

    def _inspect(self, candidates):
        found = []
        for each in candidates:
            if (seed := each.settings.get("seed")) is None:
                found += super()._inspect([each])
            else:
                found.append({"TPR": 1 - seed / 10})
                self.certified[each] = {"0.01": 1 - seed / 10, "0.05": Rate((10 - seed) * seed, 100)}
        return found

    def _attack(self, candidates):
        return [
            self._proved(each) if each.arch == "certified" else PlantedPool._attack(self, [each])[0]
            for each in candidates
        ]

    def _proved(self, model):
        seed = model.settings["seed"]
        worst = {
            "worst_case_robustness": Rate(seed + 1, 10),
            "worst_case_tpr": Rate((10 - seed) * (seed + 1), 100),
        }
        return Measurement(
            {"ipr": Rate(9 - seed, 10)},
            worst | {"robustness": Rate(seed + 1, 10), "tpr_at_budget": Rate((10 - seed) * (seed + 2), 100)},
        )


def run(scenario, pool=None, seed=0, objective="robustness", **options):
    search = Search(pool or PlantedPool(), objective, np.random.default_rng(seed), **options)
    SCENARIOS[scenario](search)
    return search


@pytest.mark.parametrize(
    ("scenario", "fitted", "attacked"),
    [("exhaustive", 375, 375), ("subset", 81, 81 + 30), ("admissible", 60, 60 + 24)],
)
def test_the_papers_counts_and_the_best_admissible_model(scenario, fitted, attacked):
    search = run(scenario)
    assert (len(search.examples), len(search.pool.measured)) == (fitted, attacked)
    assert search.pool.epochs_for(search.pool.proxies) == 375
    assert search.finalists()[0].name == "malconv-budget0.03-dense0.0-input0.5-epochs3"


def test_adaptive_drops_the_inadmissible_and_the_worse_half():
    search = run("adaptive")
    by_name = {each.name: each for each in search.pool.candidates}
    assert [each.epochs for each in search.rounds] == [1, 2, 3]
    assert len(search.rounds[0].judged) == 98
    for earlier, later in zip(search.rounds, search.rounds[1:], strict=False):
        judged = search.admitted(by_name[name] for name in earlier.judged)
        kept = [by_name[name] for name in earlier.kept]
        assert len(kept) == (len(judged) + 1) // 2
        assert min(map(strength, kept)) >= max(strength(each) for each in judged if each not in kept) - 1e-9
        assert {by_name[name].run for name in later.judged} == {each.run for each in kept}
    trained = search.pool.epochs_for(search.pool.proxies)
    assert trained == 81 + sum(len(each.judged) for each in search.rounds) < 250
    assert search.finalists()[0].name == "malconv-budget0.03-dense0.0-input0.5-epochs3"


def test_a_given_predictor_saves_the_attacks_that_would_fit_one():
    search = run("admissible", predictors={"robustness": Predictor({"IG_nord": 0.5}, 0, 50)})
    assert (len(search.examples), len(search.pool.measured)) == (0, 30)
    assert search.finalists()[0].name == "malconv-budget0.03-dense0.0-input0.5-epochs3"


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_no_admissible_model_is_explained(scenario):
    with pytest.raises(BytewallError, match=r"too few admissible models.*highest is 0\.900.*--min-tpr"):
        run(scenario, min_tpr=0.95)


def test_two_admissible_models_are_both_attacked_and_it_says_why():
    grid = {"budget": [0, 0.01, 0.03], "dense_dropout": 0, "input_dropout": 0, "epochs": [1, 2]}
    search = run("admissible", PlantedPool(grid, tpr=lambda model: float(model.budget == 0.01)))
    assert len(search.pool.measured) == 2
    assert "Too few admissible models" in cautions(search, assess(search, {}, supplied=False))[0]


def test_a_constant_objective_is_reported_and_not_correlated():
    search = run("admissible", objective="worst_case_robustness")
    assessments = assess(search, {}, supplied=False)
    worst, paper = (assessments[name].summary for name in ("worst_case_robustness", "robustness"))
    assert worst.r is None and "nothing to predict" in worst.note
    assert paper.r > 0.99 and paper.proxies[0] == "IG_nord" and paper.held_out == 84
    assert "tie on worst_case_robustness" in cautions(search, assessments)[0]
    roles = [each.role for each in standings(search, assessments)]
    assert [roles.count(each) for each in ("fitted", "confirmed", "ranked", "inadmissible")] == [
        60,
        24,
        216,
        75,
    ]


def test_without_a_useful_predictor_kreuks_success_ranks():
    search = run("admissible", objective="worst_case_robustness")
    rates = [search.pool.proxies[each]["kreukmean"] for each in search.ranked]
    assert rates == sorted(rates) and rates[0] < rates[-1]
    # Names would give that order too.
    for own in search.pool.proxies.values():
        own["kreukmean"] = 1 - own["kreukmean"]
    assert search.rank(search.ranked)[0].budget == 0.03


def test_a_prediction_never_comes_from_a_fit_that_saw_the_model():
    search = run("exhaustive", PlantedPool({"input_dropout": 0, "dense_dropout": [0, 0.5]}))
    model = search.pool.candidates[7]
    before = assess(search, {}, supplied=True)["ipr"].predicted
    search.examples[model] = search.examples[model] | {"ipr": search.examples[model]["ipr"] + 0.1}
    after = assess(search, {}, supplied=True)["ipr"].predicted
    assert after[model] == before[model] and after != before


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_a_detector_that_finds_little_cannot_win(scenario):
    winners = [
        run(scenario, MixedPool(), objective=objective, min_tpr=0).finalists()[0].name
        for objective in ("worst_case_tpr", "certified")
    ]
    assert winners == ["certified-seed5"] * 2


def test_the_threat_of_the_budget_may_have_another_winner():
    search = run("admissible", MixedPool(), objective="tpr_at_budget", min_tpr=0)
    assert search.finalists()[0].name == "certified-seed4"


def test_on_the_detected_files_alone_it_would():
    pool = MixedPool()
    pool.candidates = pool.candidates[-10:]
    pool.inspect(pool.candidates)
    pool.attack(pool.candidates)
    search = Search(pool, "worst_case_robustness", np.random.default_rng(0), min_tpr=0)
    assert search.finalists()[0].name == "certified-seed9"


def test_proofs_need_no_predictor_and_each_architecture_is_attacked():
    search = run("admissible", MixedPool(), objective="worst_case_tpr", min_tpr=0)
    attacked = [each.arch for each in search.pool.measured]
    assert {each.arch for each in search.examples} == {"malconv"}
    assert (attacked.count("malconv"), attacked.count("certified")) == (75 + 30, 4)
    search = run("admissible", MixedPool(), objective="certified", min_tpr=0)
    assert len(search.pool.measured) == 1 and assess(search, {}, supplied=False) == {}


def test_where_nothing_survives_the_worst_case_the_mean_over_all_files_decides():
    search = run("admissible", objective="worst_case_tpr", min_tpr=0)
    assert search.finalists()[0].name == "malconv-budget0.03-dense0.0-input0.5-epochs3"


def some_of(values):
    return st.lists(st.sampled_from(values), min_size=1, max_size=3, unique=True).map(sorted).map(tuple)


@given(
    st.fixed_dictionaries({name: some_of(values) for name, values in PAPER_GRID.items()}),
    st.sampled_from(list(SCENARIOS)),
    st.integers(0, 9),
)
def test_any_grid_ends_with_its_best_attacked_model(grid, scenario, seed):
    search = run(scenario, PlantedPool(grid, tpr=lambda _: 1.0), seed)
    assert strength(search.finalists()[0]) == pytest.approx(
        max(map(strength, search.pool.measured)), abs=1e-4
    )
    assert not search.examples.keys() & set(search.ranked)
    assert len(search.examples) >= min(4, len(search.pool.candidates))
