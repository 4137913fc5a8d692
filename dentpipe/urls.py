"""The URLs of the servers of `dentpipe up`, for links between them."""

import os
from urllib.parse import quote

HOST = "127.0.0.1"
DEFAULT_PORTS = {"dagster": 3000, "mlflow": 5000, "dashboard": 8050}


def get_port_variable(service: str) -> str:
    return f"DENTPIPE_{service.upper()}_PORT"


def get_service_url(service: str) -> str:
    if proxy_url := os.environ.get(f"DENTPIPE_{service.upper()}_URL"):
        return proxy_url.rstrip("/")
    tracking_uri = os.environ.get("MLFLOW_TRACKING_URI", "")
    if service == "mlflow" and tracking_uri.startswith(("http://", "https://")):
        scheme, _, location = tracking_uri.partition("://")
        return f"{scheme}://{location.rpartition('@')[2].rstrip('/')}"  # Without credentials.
    return f"http://{HOST}:{os.environ.get(get_port_variable(service)) or DEFAULT_PORTS[service]}"


def get_patient_url(patient: str) -> str:
    return f"{get_service_url('dashboard')}/patients/{quote(patient)}"


def get_partition_url(patient: str) -> str:
    return f"{get_service_url('dagster')}/assets/tooth_predictions?view=partitions&partition={quote(patient)}"


def get_model_url(model: str, version: int) -> str:
    return f"{get_service_url('mlflow')}/#/models/{model}/versions/{version}"
