"""A Dask cluster for tests, whose two workers are threads of this process."""

import contextlib
import logging

import dask
import distributed

import dmlrt


@contextlib.contextmanager
def small_cluster(**options):
    """Its client. Values still travel through loopback sockets, as between processes."""
    loopback = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    quick = {"distributed.worker.profile.enabled": False}
    with (
        dask.config.set(quick),
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            processes=False,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs=loopback,
            silence_logs=logging.CRITICAL,
            **{"protocol": "tcp://", "memory_limit": 0, **options},
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


def on_cluster(client, partition_above=0, **settings):
    """By default, every matrix of several rows that a script draws, reads or is given is cut."""
    dask_settings = {"dask.address": client, "dask.partition_above": partition_above}
    return dmlrt.Config.from_dict(dask_settings | settings)


def history(runtime, how):
    """The operations that were "distributed", or that "collected" their operands."""
    return {name for done, name, _ in runtime._engine.distribution.history if done == how}
