import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, PolynomialFeatures
from sklearn.utils.estimator_checks import parametrize_with_checks

import dmlrt
from dmlrt.sklearn import DMLClassifier, DMLRegressor

X = np.random.default_rng(0).normal(size=(120, 2))
LINEAR = [{"type": "dense"}]


@parametrize_with_checks(
    [kind(layers=LINEAR, lr=0.1, epochs=8) for kind in (DMLClassifier, DMLRegressor)]
)
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


def test_a_search_over_a_pipeline_finds_what_helps():
    pipeline = make_pipeline(PolynomialFeatures(), DMLRegressor(layers=LINEAR))
    grid = {"polynomialfeatures__degree": [1, 2], "dmlregressor__lr": np.array([1e-6, 0.05])}
    search = GridSearchCV(pipeline, grid, cv=2).fit(X, X[:, 0] * X[:, 1] + 100)
    assert search.best_params_ == {"polynomialfeatures__degree": 2, "dmlregressor__lr": 0.05}
    assert search.best_score_ > 0.95


def test_a_config_file_on_a_table_with_text_and_gaps(tmp_path):
    (tmp_path / "c.toml").write_text("""
        data = { path = "all.csv", target = "kind", drop = ["id", "note"] }
        model.layers = [{ type = "dense", units = 2 }, { type = "dense", units = 1 }]
        train.optimizer = "sgd"
    """)
    table = pd.DataFrame({"id": range(120), "a": X[:, 0], "b": np.where(X[:, 1] > 0, "u", "v")})
    table.loc[3, "a"] = np.nan
    y = np.where(X[:, 1] > 0, "NA", "=1")
    fitted = DMLClassifier(tmp_path / "c.toml", lr=0.5, overrides={"model.layers.1.units": 4})
    restored = pickle.loads(pickle.dumps(fitted.fit(table, y)))
    assert restored.predict(table).tolist() == y.tolist()
    assert restored.predict_proba(table).shape == (120, 2)


def test_a_config_that_does_not_suit_is_refused():
    with pytest.raises(ValueError, match="mse or mae"):
        DMLRegressor(overrides={"train.loss": "cross_entropy"}).fit(X, X[:, 0] > 0)
    with pytest.raises(dmlrt.DMLError, match="did you mean 'epochs'"):
        DMLRegressor(overrides={"train.epoch": 3}).fit(X, X[:, 0])


def test_an_encoder_may_give_a_sparse_matrix():
    words = np.array([["a"], ["b"], ["c"]] * 20)
    pipeline = make_pipeline(OneHotEncoder(), DMLClassifier(layers=LINEAR, lr=0.5, epochs=8))
    assert pipeline.fit(words, words[:, 0]).predict(words[:3]).tolist() == ["a", "b", "c"]


def test_an_override_reaches_the_layers_that_are_given():
    estimator = DMLRegressor(layers=LINEAR, overrides={"model.layers.1.unit": 1})
    with pytest.raises(dmlrt.DMLError, match="did you mean 'units'"):
        estimator.fit(X, X[:, 0])


def test_a_fit_that_fails_leaves_no_model():
    estimator = DMLClassifier(layers=LINEAR, epochs=1).fit(X, X[:, 0] > 0)
    with pytest.raises(dmlrt.DMLError):
        estimator.set_params(lr=-1).fit(X, np.where(X[:, 1] > 0, "u", "v"))
    with pytest.raises(NotFittedError):
        estimator.predict(X)
