"""`paramserv` and the checks of its arguments. The training is in `parameter_server`."""

from __future__ import annotations

from ...lang.errors import Fault, did_you_mean
from ...lang.gradients.rules import NoGradient
from ..registry import builtin
from ..session import NO_SEED, Session
from ..values import ListValue, Matrix

_CHOICES = {
    "mode": ("LOCAL", "REMOTE_SPARK"),
    "utype": ("BSP", "ASP", "SBP"),
    "freq": ("BATCH", "NBATCHES", "EPOCH"),
    "scheme": (
        "DISJOINT_CONTIGUOUS",
        "DISJOINT_ROUND_ROBIN",
        "DISJOINT_RANDOM",
        "OVERLAP_RESHUFFLE",
    ),
}


@builtin(
    "paramserv(list model, matrix features, matrix labels, string upd, string agg, int epochs, "
    'string utype = "ASP", string freq = "EPOCH", int batchsize = 64, int nbatches = 1, '
    'int k = none, string scheme = "DISJOINT_CONTIGUOUS", list hyperparams = none, '
    "boolean modelAvg = FALSE, string val = none, matrix val_features = none, "
    "matrix val_labels = none, int seed = -1, int num_backup_workers = 1, "
    'string mode = "LOCAL", string checkpointing = none, string runtime_balancing = none, '
    "scalar weighting = none, boolean he = FALSE) -> list",
    pure=False,
    reads_cells=False,
    gradient=NoGradient("train in a loop that calls grad"),
)
def paramserv(
    session: Session,
    model: ListValue,
    features: Matrix,
    labels: Matrix,
    upd: str,
    agg: str,
    epochs: int,
    utype: str,
    freq: str,
    batchsize: int,
    nbatches: int,
    k: int | None,
    scheme: str,
    hyperparams: ListValue | None,
    averages: bool,
    val: str | None,
    val_features: Matrix | None,
    val_labels: Matrix | None,
    seed: int,
    num_backup_workers: int,
    mode: str,
    *_only_for_spark_or_federated_data: object,
) -> ListValue:
    """The model after `k` workers have trained it, each on its own rows. The function named `upd`
    gives a batch's gradients, and the one named `agg` applies them."""
    from .. import parameter_server as server

    k = session.threads if k is None else k
    _require_choices(mode=mode, utype=utype, freq=freq, scheme=scheme)
    _require_counts(epochs=epochs, batchsize=batchsize, nbatches=nbatches, k=k)
    if (rows := features.shape[0]) != labels.shape[0] or not rows:
        message = f"paramserv is given {rows} rows of features and {labels.shape[0]} of labels"
        raise Fault(message, "it needs as many of each, and at least one")
    if utype == "SBP" and num_backup_workers and k > 1:
        message = "dmlrt does not support utype=SBP, which drops the results of the slowest workers"
        raise Fault(message, 'use utype="BSP"')
    if utype == "ASP" and averages:
        raise Fault("modelAvg needs synchronous updates", 'use utype="BSP"')
    hyperparams = hyperparams or ListValue()

    def validate(model: ListValue, ends_epoch: bool) -> None:
        is_due = not averages if freq == "NBATCHES" else ends_epoch
        if is_due and val is not None and val_features is not None and val_labels is not None:
            data = {"val_features": val_features, "val_labels": val_labels}
            session.call_function(val, {**data, "model": model, "hyperparams": hyperparams})

    seed = session.next_seed() if seed == NO_SEED else seed
    return server.train(
        session,
        server.Method(upd, agg, hyperparams, batchsize, averages, averages or freq == "NBATCHES"),
        model,
        server.dealt_out(session, server.Shard(features, labels), scheme, k, seed),
        epochs=epochs,
        batches_a_round={"BATCH": 1, "NBATCHES": nbatches}.get(freq),
        is_synchronous=utype != "ASP",
        after_round=validate,
    )


def _require_choices(**given: str) -> None:
    for name, value in given.items():
        if value not in (choices := _CHOICES[name]):
            message = f"paramserv's {name} must be one of {', '.join(choices)}, but is '{value}'"
            raise Fault(message, did_you_mean(value, choices))


def _require_counts(**given: int) -> None:
    for name, value in given.items():
        if value < 1:
            raise Fault(f"paramserv's {name} must be at least 1, but is {value}")
