"""The error for a cluster that cannot be used. It can be imported without Dask."""

from flce.core.errors import InputError


class ClusterError(InputError):
    """The fault is the cluster's, so a training with other settings would fail too."""
