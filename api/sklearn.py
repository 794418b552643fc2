"""scikit-learn estimators over a training config."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from dmlrt.gpu.extras import install_advice

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import (
        check_array,
        check_consistent_length,
        check_is_fitted,
        check_random_state,
        column_or_1d,
        validate_data,
    )
except ModuleNotFoundError as error:
    if (error.name or "").partition(".")[0] != "sklearn":
        raise
    message = f"the estimators need scikit-learn; {install_advice('sklearn')}"
    raise ModuleNotFoundError(message, name=error.name) from None

from .tables import is_table
from .training.config import TrainingConfig
from .training.trainer import run

__all__ = ["DMLClassifier", "DMLRegressor"]

_BINARY = "binary_cross_entropy"
_ONE_HIDDEN_LAYER = {
    "data": {"validation": 0},
    "model": {"layers": [{"type": "dense", "units": 64, "activation": "relu"}, {"type": "dense"}]},
    "train": {"optimizer": {"type": "adam", "lr": 0.01}, "epochs": 30},
}


class _Estimator(BaseEstimator):  # type: ignore[misc]
    def __init__(
        self,
        config: Mapping[str, Any] | str | os.PathLike[str] | None = None,
        *,
        layers: Sequence[Mapping[str, Any]] | None = None,
        lr: float | None = None,
        epochs: int | None = None,
        batch_size: int | None = None,
        overrides: Mapping[str, Any] | None = None,
        random_state: Any = None,
    ) -> None:
        self.config = config
        self.layers = layers
        self.lr = lr
        self.epochs = epochs
        self.batch_size = batch_size
        self.overrides = overrides
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def _rows(self, X: Any, *, reset: bool) -> Any:
        """A table stays as it is, since its columns may be text."""
        if reset:  # a fit that fails must not leave the old model beside new columns and classes
            self.__dict__.pop("model_", None)
        if is_table(X):
            return validate_data(self, X, reset=reset, skip_check_array=True)
        checks = {"accept_sparse": "csr", "dtype": np.float64, "ensure_all_finite": "allow-nan"}
        X = validate_data(self, X, reset=reset, **checks)
        return X.toarray() if hasattr(X, "toarray") else X

    def _target(self, y: Any, dtype: Any) -> Any:
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None"
            )
        return column_or_1d(check_array(y, ensure_2d=False, dtype=dtype, input_name="y"), warn=True)

    def _train(self, X: Any, y: Any, losses: Sequence[str]) -> None:
        check_consistent_length(X, y)
        config = self._training_config()
        data, model, train = (config.values[each] for each in ("data", "model", "train"))
        is_binary = model["layers"][-1].get("units") == 1 and _BINARY in losses
        if train.setdefault("loss", _BINARY if is_binary else losses[0]) not in losses:
            raise ValueError(f"the loss of a {type(self).__name__} is {' or '.join(losses)}")
        # The config may be that of a whole file, of which X has only the columns in use.
        columns = getattr(self, "feature_names_in_", ())
        data.pop("target", None)
        data["drop"] = [each for each in data["drop"] if each in columns]
        self.model_ = run(config, (X, y), out=None, resume=False, overwrite=False, progress=False)

    def _training_config(self) -> TrainingConfig:
        """`layers` comes first, so that `overrides` may change one of them."""
        changes = [("model.layers", self.layers), *(self.overrides or {}).items()]
        changes += [("train.optimizer.lr", self.lr), ("train.epochs", self.epochs)]
        changes += [("train.batch_size", self.batch_size), ("train.seed", self._seed())]
        given = _ONE_HIDDEN_LAYER if self.config is None else self.config
        return TrainingConfig(given, [(k, _plain(v)) for k, v in changes if v is not None])

    def _seed(self) -> int | None:
        if self.random_state is None or isinstance(self.random_state, int | np.integer):
            return _plain(self.random_state)
        return int(check_random_state(self.random_state).randint(2**31))

    def _predictions(self, X: Any) -> Any:
        check_is_fitted(self)
        return self.model_.predict(self._rows(X, reset=False))


class DMLClassifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    """Trains the model of a config, which is a dict or the path of a TOML file, on `X` and `y`.

    The other parameters replace its keys, unless they are None; `overrides` takes any, as in
    `{"model.layers.1.units": 16}` for the first layer. After `fit`, `model_` is the `dmlrt.Model`.
    """

    def fit(self, X: Any, y: Any) -> Self:
        X, y = self._rows(X, reset=True), self._target(y, None)
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("y has one class only, and a classifier needs two or more")
        self._train(X, codes, ("cross_entropy", _BINARY))
        return self

    def predict_proba(self, X: Any) -> Any:
        predictions = self._predictions(X)
        names = [f"probability_{code}" for code in range(len(self.classes_))]
        return np.column_stack([np.asarray(predictions[name], np.float64) for name in names])

    def predict(self, X: Any) -> Any:
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]


class DMLRegressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    """As `DMLClassifier`, for a target that is an amount."""

    def fit(self, X: Any, y: Any) -> Self:
        self._train(self._rows(X, reset=True), self._target(y, np.float64), ("mse", "mae"))
        return self

    def predict(self, X: Any) -> Any:
        return np.array(self._predictions(X)["prediction"], np.float64)


def _plain(value: Any) -> Any:
    """A search's grid often holds NumPy's numbers, and tuples."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return value.item() if isinstance(value, np.generic) else value
