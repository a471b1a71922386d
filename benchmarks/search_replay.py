"""Replay the search scenarios on the table of `search_study.py`, as in Figures 3-8 and Tables 4-6 of Lucas et
al. (2024). The scenarios are the very code that `bytewall search` runs; only the pool is a recording.

    python benchmarks/search_replay.py --out FOLDER
"""

import argparse
import math
from pathlib import Path

import numpy as np
import pandas as pd
from search_figures import charts
from threadpoolctl import threadpool_limits

from bytewall.jobs.runner import JobRunner
from bytewall.outputs.claims import claim_file
from bytewall.report.drawing import draw
from bytewall.report.page import STAND_IN
from bytewall.results import Rate
from bytewall.search.grid import PAPER_GRID
from bytewall.search.ranking.outcomes import OUTCOMES, Measurement
from bytewall.search.ranking.pool import Pool
from bytewall.search.ranking.predictor import correlate
from bytewall.search.ranking.scenarios import CONFIRMED_SHARE, MIN_TPR, SCENARIOS, Search, fit_on
from bytewall.search.results import PROXY_NAMES, Candidate
from bytewall.storage import write_atomically

OBJECTIVES = ("mean_robustness", "robustness")
REPLAYED = ("subset", "admissible", "adaptive")
SHARES = np.linspace(0, 1, 101)


def rate(cell):
    return Rate(*map(int, cell.split("/")))


class RecordedPool(Pool):
    """A candidate is named by its row."""

    def __init__(self, rows):
        super().__init__(
            Candidate.of(str(at), "malconv", {name: row[name] for name in PAPER_GRID})
            for at, row in enumerate(rows)
        )
        self._rows = dict(zip(self.candidates, rows, strict=True))

    def _inspect(self, candidates):
        return [{name: self._rows[each][name] for name in PROXY_NAMES} for each in candidates]

    def _attack(self, candidates):
        return [measurement(self._rows[each]) for each in candidates]


def measurement(row):
    """The table's `count/total` cells are its measurements."""
    return Measurement.of({name: rate(cell) for name, cell in row.items() if isinstance(cell, str)})


def replay(rows, job):
    """One draw of one scenario, judged on the models that its predictor was not fitted on."""
    scenario, objective, seed = job
    search = Search(RecordedPool(rows), objective, np.random.default_rng(seed))
    SCENARIOS[scenario](search)
    pool = search.pool
    truth = {model: measurement(row).outcomes() for model, row in zip(pool.candidates, rows, strict=True)}

    predictors = dict(search.predictors)
    if objective == OBJECTIVES[0] and scenario != "adaptive":
        predictors |= {outcome: fit_on(pool, search.examples, outcome) for outcome in ("ipr", "disp")}
    fits = {}
    for outcome, predictor in predictors.items():
        predicted = {model.name: predictor.predict(own) for model, own in pool.proxies.items()}
        known = [model for model in search.ranked if not math.isnan(truth[model][outcome])]
        fits[outcome] = {
            "r": correlate([(predicted[model.name], truth[model][outcome]) for model in known])[0],
            "kreuk_r": correlate([(pool.proxies[m]["kreukmean"], truth[m][outcome]) for m in known])[0],
            "proxies": list(predictor.weights),
            "predicted": predicted,
        }

    def worth(model):
        return truth[model][objective] if search.admitted([model]) else 0.0

    ranked = np.array([worth(model) for model in search.ranked])
    top = math.ceil(CONFIRMED_SHARE * len(ranked))
    targets = rate(rows[int(search.ranked[ranked.argmax()].name)]["robustness"]).total
    near = ranked >= Rate(round(ranked.max() * targets), targets).interval[0]
    shuffled = np.random.default_rng(seed).permutation(len(ranked))
    return {
        "found": worth(search.finalists()[0]),
        "epochs": pool.epochs_for(pool.proxies),
        "attacked": len(pool.measured),
        "best in top 10%": bool(ranked.argmax() < top),
        "within its interval": bool(near[:top].any()),
        "the same by chance": bool(near[shuffled[:top]].any()),
        "curve": best_so_far(ranked),
        "random curve": best_so_far(ranked[shuffled]),
        "fits": fits,
        "ranked": [model.name for model in search.ranked],
        "rounds": [vars(each) for each in search.rounds],
    }


def best_so_far(values):
    return np.maximum.accumulate([0, *values])[np.ceil(SHARES * len(values)).astype(int)].tolist()


def tables(study, draws):
    admissible = study[study["TPR"] >= MIN_TPR]
    means = ["found", "epochs", "attacked", "best in top 10%", "within its interval", "the same by chance"]
    found, correlations, chosen = {}, {}, {}
    for (scenario, objective), own in draws.items():
        best = admissible[objective].max()
        found[objective, "exhaustive"] = {"found": best, "epochs": len(study), "attacked": len(study)}
        found[objective, scenario] = dict(pd.DataFrame(own)[means].mean())
        found[objective, scenario]["found the best"] = np.mean([each["found"] == best for each in own])
        for outcome in own[0]["fits"]:
            fits = pd.DataFrame([each["fits"][outcome] for each in own]).astype(
                {"r": float, "kreuk_r": float}
            )
            correlations[outcome, scenario] = {
                "draws with an r": fits["r"].count(),
                **dict(zip(("5%", "median r", "95%"), fits["r"].quantile([0.05, 0.5, 0.95]), strict=True)),
                "|r| of kreukmean alone": fits["kreuk_r"].abs().median(),
            }
            chosen[scenario, outcome] = fits["proxies"].explode().value_counts() / len(own)
    spread = admissible[list(OUTCOMES)].describe().T.assign(zeros=(admissible[list(OUTCOMES)] == 0).sum())
    seconds = study.filter(like="cpu_seconds").agg(["mean", "sum"])
    return {
        "spread-of-the-admissible-models": spread,
        "best-admissible-models": admissible.nlargest(5, OBJECTIVES[0])[[*PAPER_GRID, "TPR", *OUTCOMES]],
        "cost": seconds,
        "correlations": pd.DataFrame(correlations).T.sort_index(),
        "table-4": pd.DataFrame(found).T.sort_index(),
        "tables-5-6-share-of-draws": pd.DataFrame(chosen).reindex(list(PROXY_NAMES)).fillna(0),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--table", type=Path, default=Path(__file__).with_name("search_study.csv"))
    parser.add_argument("--out", type=Path, help="folder for the figures and tables")
    parser.add_argument("--draws", type=int, default=100)
    parser.add_argument("--workers", type=int)
    parser.add_argument("--overwrite", action="store_true")
    options = parser.parse_args()

    study = pd.read_csv(options.table)
    rows = study.to_dict("records")
    study[list(OUTCOMES)] = pd.DataFrame(measurement(row).outcomes() for row in rows)[list(OUTCOMES)]
    cases = [(scenario, objective) for scenario in REPLAYED for objective in OBJECTIVES]
    jobs = {f"{case} {seed}": (*case, seed) for case in cases for seed in range(options.draws)}
    with threadpool_limits(1), JobRunner(None, {}, workers=options.workers) as runner:
        results = runner.run(replay, jobs, rows)
    draws = {case: [results[f"{case} {seed}"] for seed in range(options.draws)] for case in cases}

    files = {}
    for name, table in tables(study, draws).items():
        print(f"\n{name}\n{table.to_string(float_format='{:.3f}'.format)}")
        files[f"{name}.csv"] = table.to_csv().encode()
    print(f"\n{STAND_IN}")
    if options.out:
        for chart in charts(study, draws, SHARES):
            drawing = draw(chart, stand_in=True)
            files |= {f"{chart.name}.pdf": drawing.pdf, f"{chart.name}.svg": drawing.svg}
        for name, content in files.items():
            with claim_file(options.out / name, overwrite=options.overwrite):
                write_atomically(options.out / name, content)


if __name__ == "__main__":
    main()
