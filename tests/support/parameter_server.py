"""Least squares by `paramserv`, and the same in NumPy."""

import numpy as np

import dmlrt
from support.dml import printed

FUNCTIONS = """
slope = function(list[unknown] model, matrix[double] features, matrix[double] labels)
    return (list[unknown] gradients) {
  miss = features %*% as.matrix(model["W"]) - labels
  gradients = list(t(features) %*% miss / nrow(features))
}
descend = function(list[unknown] gradients, list[unknown] model, list[unknown] hyperparams)
    return (list[unknown] next) {
  next = list(W=as.matrix(model["W"]) - as.scalar(hyperparams["rate"]) * as.matrix(gradients[1]))
}
"""
# With 17 rows, the last of three workers has a batch less than the others.
X = np.random.default_rng(0).random((17, 3))
Y = X @ [[1], [2], [3]]
SCHEDULES = [
    {"k": 3, "batchsize": 5 if freq == "BATCH" else 2, "freq": freq, "nbatches": 2, **way}
    for freq in ("BATCH", "NBATCHES", "EPOCH")
    for way in ({"utype": "BSP"}, {"utype": "BSP", "modelAvg": True}, {"utype": "ASP"})
]


def call(**options):
    def text(name, value):
        is_variable = name.endswith(("features", "labels"))
        return value if is_variable else str(value).upper() if value is True else repr(value)

    usual = {"features": "X", "labels": "y", "upd": "slope", "agg": "descend", "epochs": 2}
    arguments = ", ".join(f"{key}={text(key, value)}" for key, value in (usual | options).items())
    start = "model=list(W=matrix(0, ncol(X), 1)), hyperparams=list(rate=0.1)"
    return f"model = paramserv({start}, {arguments})\n"


def trained(config, times=1, **options):
    script = f'{FUNCTIONS}for (i in 1:{times}) {{ {call(**options)} }}\nW = as.matrix(model["W"])'
    return dmlrt.run(script, {"X": X, "y": Y}, ["W"], config=config)["W"]


def rows_seen(rows, **options):
    """The rows of each worker's one batch."""
    script = f"""tell = function(matrix[double] features) return (list[unknown] gradients) {{
          print(toString(t(features), decimal=0))
          gradients = list(matrix(0, 1, 1))
        }}
        X = seq(1, {rows}); y = X
        """ + call(upd="tell", epochs=1, **options)
    return [list(map(int, row.split())) for row in printed(FUNCTIONS + script).split("\n") if row]


def by_hand(k, batchsize, freq, utype, nbatches=1, epochs=2, scheme=None, **more):
    rows = np.arange(len(X))
    parts = [rows[first::k] for first in range(k)] if scheme else np.array_split(rows, k)
    batches = [np.split(part, range(batchsize, len(part), batchsize)) for part in parts]
    step = {"BATCH": 1, "NBATCHES": nbatches, "EPOCH": len(X)}[freq]
    W = np.zeros((3, 1))
    pulled = [W] * k
    for first in list(range(0, len(batches[0]), step)) * epochs:
        moves = []
        for start, own in zip(pulled, batches, strict=True):
            local = start
            for batch in own[first : first + step]:
                local = local - 0.1 * X[batch].T @ (X[batch] @ local - Y[batch]) / len(batch)
            moves += [local - start] * (first < len(own))
        for worker, move in enumerate(moves):
            pulled[worker] = W = W + move / (len(moves) if more.get("modelAvg") else 1)
        if utype == "BSP":
            pulled = [W] * k
    return W
