"""Where fits run: in this process, in local workers or on Dask."""
