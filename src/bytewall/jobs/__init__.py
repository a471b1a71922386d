"""Resumable jobs, in this process or on Dask."""
