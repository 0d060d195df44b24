"""What batchify needs in order to work with Dask and IPython."""
