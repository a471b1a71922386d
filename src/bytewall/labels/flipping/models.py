"""The paper's ten classifiers with their libraries' defaults, Bytewall's detectors, and the user's own."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any, Literal, NamedTuple

import joblib
import numpy as np
from scipy import sparse

from bytewall.detectors.protocol import ARCHITECTURES
from bytewall.errors import BytewallError
from bytewall.labels.data.features import Matrix

Models = str | Sequence[Any] | Mapping[str, Any]


@dataclass(frozen=True)
class Model:
    name: str
    group: str
    cost: int  # rough seconds for a fit to some thousands of samples; it only orders the jobs
    build: Callable[[], Any] | None = None  # for a model that takes a table
    takes: Literal["table", "images", "files"] = "table"
    weights: str | None = None  # timm's name of a pretrained network

    @property
    def needs_torch(self) -> bool:
        return ARCHITECTURES[self.name].is_network if self.takes == "files" else self.takes == "images"

    @property
    def identity(self) -> str:
        return joblib.hash(self.build()) if self.build and self.group == "custom" else self.name


class Predictions(NamedTuple):
    """Labels count from 0. Where there are two, `scores` rise towards the second."""

    labels: np.ndarray
    scores: np.ndarray | None


def _from(module: str, name: str, **settings: Any) -> Callable[[], Any]:
    return lambda: getattr(import_module(module), name)(**settings)


PAPER_MODELS = {
    model.name: model
    for model in [
        Model("svm", "classic", 2, _from("sklearn.svm", "SVC")),
        Model("rf", "classic", 1, _from("sklearn.ensemble", "RandomForestClassifier")),
        Model("gnb", "classic", 0, _from("sklearn.naive_bayes", "GaussianNB")),
        Model("gbm", "boosting", 20, _from("sklearn.ensemble", "GradientBoostingClassifier")),
        Model("lightgbm", "boosting", 2, _from("lightgbm", "LGBMClassifier", n_jobs=1, verbose=-1)),
        Model("xgboost", "boosting", 3, _from("xgboost", "XGBClassifier", n_jobs=1)),
        Model("mlp", "deep", 5, _from("sklearn.neural_network", "MLPClassifier")),
        Model("cnn", "deep", 10, takes="images"),
        Model("mobilenet", "deep", 8, takes="images", weights="mobilenetv2_100.ra_in1k"),
        Model("densenet", "deep", 9, takes="images", weights="densenet121.ra_in1k"),
    ]
}
_NAMED = PAPER_MODELS | {
    name: Model(name, "bytewall", 60 if each.is_network else 4, takes="files")
    for name, each in ARCHITECTURES.items()
}


def choose_models(wanted: Models | None, *, have_files: bool) -> list[Model]:
    """Names and scikit-learn estimators, in a list or by name. By default, the paper's first eight."""
    if wanted is None:
        usable = (model for model in PAPER_MODELS.values() if have_files or model.takes == "table")
        return [model for model in usable if not model.weights]
    if isinstance(wanted, Mapping):
        models = [_model(each, name) for name, each in wanted.items()]
    else:
        listed = wanted if isinstance(wanted, list | tuple) else [wanted]
        models = [_model(each) for each in (PAPER_MODELS if list(listed) == ["all"] else listed)]
    names = [model.name for model in models]
    if not names or len(set(names)) < len(names):
        raise BytewallError(f"--models needs one or more different names, not {names}")
    if not have_files and (needy := [model.name for model in models if model.takes != "table"]):
        raise BytewallError(f"{', '.join(needy)}: images and detectors need files, not a feature matrix")
    return models


def _model(wanted: Any, name: str | None = None) -> Model:
    if isinstance(wanted, str):
        if wanted not in _NAMED:
            raise BytewallError(f"no model is called {wanted!r}; choose from {', '.join(_NAMED)}, or all")
        return _NAMED[wanted]
    from sklearn.base import clone

    is_estimator = all(hasattr(wanted, each) for each in ("fit", "predict", "get_params"))
    if isinstance(wanted, type) or not is_estimator:
        raise BytewallError(f"{wanted!r} is neither a model's name nor a scikit-learn estimator")
    return Model(name or type(wanted).__name__, "custom", 1, lambda: clone(wanted))


def fit_and_predict(
    model: Model, table: Matrix, train: np.ndarray, labels: np.ndarray, test: np.ndarray, seed: int
) -> Predictions:
    """Train on the rows `train` of `table`, and predict the rows `test`."""
    from sklearn.exceptions import ConvergenceWarning

    assert model.build is not None
    estimator = model.build()
    unseeded = [key for key, value in estimator.get_params().items() if value is None]
    estimator.set_params(**{key: seed for key in unseeded if key.endswith("random_state")})
    if model.group != "custom":
        table = _suited_to(model, table)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # wrong labels cannot be fitted, by design
        warnings.filterwarnings("ignore", "X does not have valid feature names")
        estimator.fit(table[train], labels)
        scores = _scores(estimator, table[test]) if labels.max() == 1 else None
        return Predictions(estimator.predict(table[test]), scores)


def _scores(estimator: Any, rows: Matrix) -> np.ndarray | None:
    if hasattr(estimator, "decision_function"):
        return estimator.decision_function(rows)
    return estimator.predict_proba(rows)[:, 1] if hasattr(estimator, "predict_proba") else None


def _suited_to(model: Model, table: Matrix) -> Matrix:
    if model.name == "gnb" and sparse.issparse(table):
        return table.toarray()
    return table.astype(np.float32) if model.name == "mlp" else table
