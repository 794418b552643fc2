"""What the records claim, and that sparse matrices are invisible, for the whole table."""

import functools
import math
import re

import numpy as np
import pytest
import scipy.sparse

import dmlrt
from dmlrt.instructions import sparsity
from dmlrt.instructions.example_inputs import example_matrices
from dmlrt.instructions.values import ListValue, is_sparse, kind_of
from dmlrt.runtime import lowering
from support.examples import PUBLIC, WITH_EXAMPLE, example_id, prepared_example

each_example = pytest.mark.parametrize("record", WITH_EXAMPLE, ids=example_id)
NEED_FILES_OR_FUNCTIONS = {"read", "write", "transformmeta", "paramserv"}


def buffers(value):
    if isinstance(value, ListValue):
        return [buffer for item in value.items for buffer in buffers(item)]
    if is_sparse(value):
        return [value.data, value.indices, value.indptr]
    return [value] if isinstance(value, np.ndarray) else []


def check_form(X):
    assert X.ndim == 2 and X.dtype == np.float64
    if is_sparse(X):
        assert type(X) is scipy.sparse.csr_array
        assert sparsity.worth_sparse(*X.shape, X.nnz)
        assert X.data.all()
        assert scipy.sparse.csr_array((X.data, X.indices, X.indptr), X.shape).has_canonical_format


def check_claims(record, arguments, results):
    for kind, result in zip(record.results, results, strict=False):
        assert result is None or kind_of(result).within(kind)
        if isinstance(result, np.ndarray) or is_sparse(result):
            check_form(result)
    shapes = record.shape(*record.shape_arguments(arguments)) if record.shape else None
    for shape, result in zip(shapes if type(shapes) is list else [shapes], results, strict=False):
        assert shape is None or result is None or result.shape == shape
    if record.fresh:
        taken = [buffer for argument in arguments for buffer in buffers(argument)]
        for result in results:
            # Sparse matrices may share their indices, which nothing writes to.
            for cells in buffers(result)[:1]:
                assert cells.flags.writeable
                assert not any(np.shares_memory(cells, other) for other in taken)
            taken += buffers(result)


@pytest.fixture
def calls(monkeypatch):
    """Holds every call to its record's claims, and lists the records and arguments."""
    seen, on_host = [], lowering.on_host

    def watched(record, site):
        instruction = on_host(record, site)

        def call(session, *arguments):
            inputs = [buffer for argument in arguments for buffer in buffers(argument)]
            before = [buffer.tobytes() for buffer in inputs]
            result = instruction(session, *arguments)
            assert [buffer.tobytes() for buffer in inputs] == before
            check_claims(record, arguments, result if record.results[1:] else [result])
            seen.append((record, arguments))
            return result

        return call

    monkeypatch.setattr(lowering, "on_host", watched)
    return seen


def outcome(run, inputs, *, fewest_cells, densest):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sparsity, "FEWEST_CELLS", fewest_cells)
        patch.setattr(sparsity, "NARROW", min(sparsity.NARROW, max(1, fewest_cells)))
        patch.setattr(sparsity, "DENSEST", densest)
        try:
            return run(inputs)
        except dmlrt.DMLError as error:
            assert "internal error" not in error.message
            return error.message


def assert_same(got, expected):
    got, expected = sparsity.dense(got), sparsity.dense(expected)
    assert type(got) is type(expected), (got, expected)
    if isinstance(expected, dict):
        assert_same([*got, *got.values()], [*expected, *expected.values()])
    elif isinstance(expected, list):
        for pair in zip(got, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, np.ndarray | float):
        np.testing.assert_allclose(got, expected, rtol=1e-10, atol=1e-11, strict=True)
    elif hasattr(expected, "equals"):
        assert got.equals(expected)
    else:
        assert got == expected


def thinned(X, random, density, specials):
    X = np.where(random.random(X.shape) < density, X, 0.0)
    for value in specials:
        X[tuple(random.integers(X.shape))] = value
    return X


@functools.cache
def trial_inputs(seed, copies):
    """Example inputs of random density, `copies` times as large: all dense, and mostly sparse."""
    random = np.random.default_rng(seed)
    matrices = example_matrices(seed)
    specials = [(), (), (np.nan,), (np.inf, -np.inf), (np.nan, np.inf, np.inf)][seed % 5]
    for name in "xygh":
        matrices[name] = np.tile(matrices[name], (copies, 1))
    for name in "XY":
        cells = np.round(random.normal(size=(12 * copies, 8 * copies)) * 3, seed % 2 * 3) + 0.0
        matrices[name] = thinned(cells, random, random.random() / copies, specials)
    root = thinned(random.normal(size=(8 * copies,) * 2), random, 0.2 / copies**1.5, ())
    matrices["A"] = root @ root.T + np.eye(len(root))
    made_sparse = {1: "YA", 2: "XA"}.get(seed % 7, "XYA")
    return matrices, matrices | {
        name: scipy.sparse.csr_array(matrices[name]) for name in made_sparse
    }


@pytest.mark.parametrize("record", PUBLIC, ids=lambda record: record.declaration[:60])
def test_a_builtin_is_documented(record):
    assert record.doc.strip().endswith((".", "`"))
    assert record.example or record.name in NEED_FILES_OR_FUNCTIONS


@each_example
def test_an_example_runs_and_keeps_the_claims_of_its_records(record, calls):
    with prepared_example(record) as run:
        run(example_matrices())
    assert not record.sparse_kernel or record in [called for called, _ in calls]


@pytest.mark.parametrize(
    "record",
    [each for each in WITH_EXAMPLE if re.search(r"\b[XYAL]\b", each.example)],
    ids=example_id,
)
def test_sparse_inputs_give_what_dense_ones_do(record, calls):
    all_sparse = {"fewest_cells": 1, "densest": 1}
    as_usual = {"fewest_cells": sparsity.FEWEST_CELLS, "densest": sparsity.DENSEST}
    trials = [(seed, 1, all_sparse) for seed in range(10)] + [(0, 14, as_usual), (4, 14, as_usual)]
    with prepared_example(record) as run:
        for seed, copies, limits in trials:
            dense_inputs, sparse_inputs = trial_inputs(seed, copies)
            assert copies == 1 or is_sparse(sparsity.settle(sparse_inputs["X"]))
            expected = outcome(run, dense_inputs, fewest_cells=math.inf, densest=0)
            assert_same(outcome(run, sparse_inputs, **limits), expected)
    assert any(is_sparse(argument) for _, arguments in calls for argument in arguments)


@each_example
def test_odd_inputs_give_a_result_or_a_clear_error(record, calls):
    changes = [
        lambda X: X[:0],
        lambda X: X[:0, :0],
        lambda X: X[:1, :1],
        lambda X: X * 0,
        lambda X: X * np.nan,
        lambda X: X * 1e300,
    ]
    with prepared_example(record) as run:
        for change in changes:
            inputs = {name: change(X) for name, X in example_matrices().items()}
            outcome(run, inputs, fewest_cells=sparsity.FEWEST_CELLS, densest=sparsity.DENSEST)
