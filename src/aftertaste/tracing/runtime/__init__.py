"""Running forward passes on a loaded model, on local devices or on a Dask cluster."""
