"""The only place that builds or runs Dask graphs."""
