"""Small results of every kind, with any text in the places where users' text goes."""

from dataclasses import fields, replace
from pathlib import Path

import numpy as np

from bytewall.attacks.results import AttackResult, Flag
from bytewall.corpus.sample import Problem
from bytewall.detectors.rates import Detection
from bytewall.evaluation.paired import Change
from bytewall.evaluation.results import Detecting, Evaluation, FileScore, SizeBand
from bytewall.explain.verdict import Block, Explanation, Part
from bytewall.labels.flipping.curves import draw_curves
from bytewall.labels.results import AuditResult, DataSummary, Fit, FlipResult, Suspect
from bytewall.results import Rate
from bytewall.review.comparison import Compared, Comparison
from bytewall.search.results import Candidate, PredictorSummary, Round, SearchResult, Standing


def evaluation(text="a"):
    def attack(family, budget, evaded, applicable=8):
        rate = Rate(evaded, applicable)
        title = {"kreuk": "Kreuk", "ipr": "IPR"}.get(family, family)
        return AttackResult(family, budget, family == "ipr", rate, rate, 8 - applicable, 1.0, title=title)

    return Evaluation(
        architecture="certified",
        method=text,
        threshold=-0.5,
        tpr=Rate(8, 10),
        fpr=Rate(1, 4),
        by_size=[SizeBand(0, None, Rate(8, 10), Rate(1, 4))],
        targets=8,
        repeats=1,
        iterations=5,
        attacks={
            "kreuk-0.01": attack("kreuk", 0.01, 1),
            "kreuk-0.05": attack("kreuk", 0.05, 2),
            "pool-aware-0.05": attack("pool-aware", 0.05, 6),
            "ipr": attack("ipr", None, 0, applicable=0),
        },
        robustness=Rate(6, 8),
        worst_case_robustness=Rate(1, 8),
        certified={"0.05": Rate(3, 10)},
        certified_edits={"1": Rate(5, 10)},
        flags=[Flag("zero-gradients", "It stalled: ipr (8 files).")],
        cut_off=None,
        left_out_as_seen=0,
        skipped=[Problem(text, "empty file")],
        train_seconds=2.0,
        seconds=4.0,
        benign_scores=[-3.0, -2.0, -1.0, 0.5],
        malicious_scores=[-1.5, -0.7, 0.0, *range(1, 8)],
        radii=[None] * 5 + [0.0, 0.01, 0.05, 0.05, 0.1],
    )


def comparison(text="a"):
    months = {f"2026-0{n}": Detection(Rate(found, 4), Rate(0, 1)) for n, found in enumerate((4, 3, 1), 1)}
    base = {each.name: getattr(evaluation(), each.name) for each in fields(Detecting)}
    base |= {"by_month": months, "by_family": {text: Rate(1, 3), "b": Rate(7, 7)}, "trained_until": "2026-01"}
    changes = {f"{name}_change": Change(0.0, -0.1, 0.1) for name in ("tpr", "fpr", "auc")}
    files = [FileScore(text, True, text, None, "test", -1.0, False, None)]
    models = [Compared(**base | {"model": name}, **changes, file_scores=files) for name in ("first", text)]
    return Comparison(14, models, False, [], [text], [], [], [], 0, [text], [])


def explanation(text="a"):
    parts = [Part("(headers)", 0, 512, -1.0), Part(text, 512, 1024, 3.0)]
    blocks = [Block(600, 632, text, 2.0, text, "00")]
    return Explanation(
        text, 1024, 1024, 2.0, 0.0, "malicious", 0.0, 0.0, 8, parts, blocks, 512, [-1, 3], False
    )


def data_summary(text):
    return DataSummary({text: 60, "b": 60}, {f"{text} 2": 3}, 0, {text: "empty file"})


def flips(text="a", groups=None):
    """The first model keeps its accuracy up to a rate of 0.4, and the others fall from the start."""
    groups = groups or {text: "custom"}
    fits = [
        Fit(model, rate, seed, "none", score, score, score, score, {text: score, "b": 1.0}, rate, 24, 0.1)
        for place, model in enumerate(groups)
        for rate in (0.0, 0.4, 0.8)
        for seed in (0, 1)
        for score in [0.9 + 0.02 * seed - (rate if place or rate > 0.4 else 0)]
    ]
    curves = draw_curves(fits, groups)
    return FlipResult(
        data_summary(text), [0.0, 0.4, 0.8], [0, 1], None, False, 0.5, list(groups), curves, fits
    )


def targeted_flips(text="a"):
    return replace(flips(text), targeted=(text, "b"))


def audit(text="a", suspects=1):
    listed = [Suspect(f"{text}{number or ''}", "b", text, 0.95) for number in range(suspects)]
    return AuditResult(
        data_summary(text), listed, 0.1, [[0.8, 0.2], [0, 1]], [f"in {text}"], [], np.array([])
    )


def search(text="a"):
    goal = "worst_case_robustness"
    best = Standing(Candidate(text, 0.03, 0.3, 0, 2), "confirmed", 0.9, 5, {}, {goal: 0.5}, {goal: 0.6}, {})
    ranked = replace(best, candidate=Candidate("b"), role="ranked", train_seconds=None, measured={})
    return SearchResult(
        scenario="adaptive",
        objective=goal,
        architecture="malconv",
        min_tpr=0.8,
        model=Path("best.safetensors"),
        best=best,
        test=replace(evaluation(), radii=[], benign_scores=[]),
        pool_size=2,
        epochs_trained=3,
        epochs_saved=1,
        models_attacked=1,
        attacks_saved=1,
        targets=8,
        iterations=5,
        predictors=[PredictorSummary(goal, ["TPR"], 1, 0, None, "too few models")],
        rounds=[Round(1, [text, "b"], [text])],
        standings=[best, ranked],
        notes=[],
        skipped=[],
        seconds=9.0,
    )
