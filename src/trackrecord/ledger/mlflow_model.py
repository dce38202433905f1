"""The loader that logged MLflow models name. It stays at this path, so that they keep loading."""

from trackrecord.learning.mlflow_model import load as _load_pyfunc

__all__ = ["_load_pyfunc"]
