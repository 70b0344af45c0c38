"""Training on a Dask cluster. Workers only compute: the driver alone writes to the cache and MLflow."""
