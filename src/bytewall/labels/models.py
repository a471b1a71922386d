"""The paper's ten classifiers, with their libraries' default settings, and the user's own."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import joblib
import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from bytewall.errors import BytewallError
from bytewall.labels.features import Matrix

Models = str | Sequence[Any] | Mapping[str, Any]


@dataclass(frozen=True)
class Model:
    name: str
    group: str
    cost: int  # rough seconds for a fit to some thousands of samples; it only orders the jobs
    build: Callable[[], Any] | None = None  # None for the image models
    weighs_copies: bool = False  # a row of weight n trains it as n copies of the row do
    weights: str | None = None  # timm's name of a pretrained network

    @property
    def takes_images(self) -> bool:
        return self.build is None

    @property
    def identity(self) -> str:
        return joblib.hash(self.build()) if self.build and self.group == "custom" else self.name


def _from(module: str, name: str, **settings: Any) -> Callable[[], Any]:
    return lambda: getattr(import_module(module), name)(**settings)


PAPER_MODELS = {
    model.name: model
    for model in [
        Model("svm", "classic", 2, _from("sklearn.svm", "SVC"), weighs_copies=True),
        Model("rf", "classic", 1, _from("sklearn.ensemble", "RandomForestClassifier")),
        Model("gnb", "classic", 0, _from("sklearn.naive_bayes", "GaussianNB")),
        Model("gbm", "boosting", 20, _from("sklearn.ensemble", "GradientBoostingClassifier"), True),
        Model("lightgbm", "boosting", 2, _from("lightgbm", "LGBMClassifier", n_jobs=1, verbose=-1)),
        Model("xgboost", "boosting", 3, _from("xgboost", "XGBClassifier", n_jobs=1), weighs_copies=True),
        Model("mlp", "deep", 5, _from("sklearn.neural_network", "MLPClassifier")),
        Model("cnn", "deep", 10),
        Model("mobilenet", "deep", 8, weights="mobilenetv2_100.ra_in1k"),
        Model("densenet", "deep", 9, weights="densenet121.ra_in1k"),
    ]
}


def choose_models(wanted: Models | None, *, have_images: bool) -> list[Model]:
    """Names and scikit-learn estimators, in a list or by name. By default, all that need no download."""
    if wanted is None:
        usable = (model for model in PAPER_MODELS.values() if have_images or not model.takes_images)
        return [model for model in usable if not model.weights]
    if isinstance(wanted, Mapping):
        models = [_model(each, name) for name, each in wanted.items()]
    else:
        listed = wanted if isinstance(wanted, list | tuple) else [wanted]
        models = [_model(each) for each in (PAPER_MODELS if list(listed) == ["all"] else listed)]
    names = [model.name for model in models]
    if not names or len(set(names)) < len(names):
        raise BytewallError(f"--models needs one or more different names, not {names}")
    if not have_images and (needy := [model.name for model in models if model.takes_images]):
        raise BytewallError(f"{', '.join(needy)}: images are made from files, not from a feature matrix")
    return models


def _model(wanted: Any, name: str | None = None) -> Model:
    if isinstance(wanted, str):
        if wanted not in PAPER_MODELS:
            raise BytewallError(
                f"no model is called {wanted!r}; choose from {', '.join(PAPER_MODELS)}, or all"
            )
        return PAPER_MODELS[wanted]
    if isinstance(wanted, type) or not all(
        hasattr(wanted, each) for each in ("fit", "predict", "get_params")
    ):
        raise BytewallError(f"{wanted!r} is neither a model's name nor a scikit-learn estimator")
    return Model(name or type(wanted).__name__, "custom", 1, lambda: clone(wanted))


def fit_and_predict(
    model: Model, table: Matrix, train: np.ndarray, labels: np.ndarray, test: np.ndarray, seed: int
) -> np.ndarray:
    """Train on the rows `train` of `table`, and predict the rows `test`. Labels count from 0."""
    assert model.build is not None
    estimator = model.build()
    unseeded = [key for key, value in estimator.get_params().items() if value is None]
    estimator.set_params(**{key: seed for key in unseeded if key.endswith("random_state")})
    if model.group != "custom":
        table = _suited_to(model, table)
        if model.name == "svm":
            estimator.set_params(gamma=_default_gamma(table[train]))
    weighting = {}
    if model.weighs_copies:
        pairs, weighting["sample_weight"] = np.unique([train, labels], axis=1, return_counts=True)
        train, labels = pairs
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # wrong labels cannot be fitted, by design
        warnings.filterwarnings("ignore", "X does not have valid feature names")
        return estimator.fit(table[train], labels, **weighting).predict(table[test])


def _suited_to(model: Model, table: Matrix) -> Matrix:
    if model.name == "gnb" and sparse.issparse(table):
        return table.toarray()
    return table.astype(np.float32) if model.name == "mlp" else table


def _default_gamma(rows: Matrix) -> float:
    """SVC's own rule, applied before copies are merged, since it pays no heed to weights."""
    squares = rows.multiply(rows) if sparse.issparse(rows) else rows**2
    variance = squares.mean() - rows.mean() ** 2
    return 1 / (rows.shape[1] * variance) if variance > 0 else 1.0
