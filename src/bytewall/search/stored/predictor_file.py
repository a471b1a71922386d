"""Predictors on disk, as JSON."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from bytewall.errors import BytewallError
from bytewall.search.ranking.outcomes import OUTCOMES
from bytewall.search.ranking.predictor import Predictor
from bytewall.search.results import PROXY_NAMES
from bytewall.storage import StrPath, write_atomically

FORMAT_VERSION = 2
_VERSION_1_BUDGETS = [0.01, 0.03, 0.05]


def save_predictors(predictors: Mapping[str, Predictor], budgets: Sequence[float], path: StrPath) -> None:
    """An outcome that no model had a figure for is left out."""
    stored = {outcome: asdict(each) for outcome, each in predictors.items() if each.fitted_on}
    document = {"format_version": FORMAT_VERSION, "budgets": budgets, "predictors": stored}
    write_atomically(path, json.dumps(document, indent=1, allow_nan=False).encode())


def load_predictors(path: StrPath, budgets: Sequence[float]) -> dict[str, Predictor]:
    """Proxies and outcomes both depend on the budgets, so a predictor holds only for its own."""
    try:
        document = json.loads(Path(path).read_bytes())
        if (version := document["format_version"]) not in (1, FORMAT_VERSION):
            raise BytewallError(
                f"{path}: has format {version}, and this Bytewall reads up to {FORMAT_VERSION}"
            )
        if (own := _VERSION_1_BUDGETS if version == 1 else document["budgets"]) != list(budgets):
            raise BytewallError(f"{path}: holds only for --budgets {','.join(f'{each:g}' for each in own)}")
        return {outcome: _rebuild(outcome, stored) for outcome, stored in document["predictors"].items()}
    except OSError as error:
        raise BytewallError(f"{path}: cannot be read: {error.strerror}") from error
    except (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise BytewallError(f"{path}: damaged, or not the predictor.json of a search") from error


def _rebuild(outcome: str, stored: dict[str, Any]) -> Predictor:
    predictor = Predictor(**stored)
    numbers = [predictor.intercept, predictor.fitted_on, *predictor.weights.values()]
    if (
        outcome not in OUTCOMES
        or predictor.weights.keys() - PROXY_NAMES
        or not all(map(math.isfinite, numbers))
    ):
        raise ValueError(outcome)
    return predictor
