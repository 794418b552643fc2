"""Running on a Dask cluster, which does the scheduling, the spilling and the recovery."""
