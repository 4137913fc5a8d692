"""`dentpipe up`."""

from typing import Annotated, Any

from typer import Option

from dentpipe.cli.output import AsJson, print_report, print_stderr
from dentpipe.storage.home import Home
from dentpipe.urls import DEFAULT_PORTS, get_port_variable

_SUMMARY = "Dagster    {dagster}\nMLflow     {mlflow}\nDashboard  {dashboard}\nInbox      {inbox}/<cohort>/"


def _define_port_option(service: str) -> Any:
    env_variable = get_port_variable(service)
    return Option(ge=0, le=65535, envvar=env_variable, metavar="PORT", description="0 selects a free port.")


def start_servers(
    dagster_port: Annotated[int, _define_port_option("dagster")] = DEFAULT_PORTS["dagster"],
    mlflow_port: Annotated[int, _define_port_option("mlflow")] = DEFAULT_PORTS["mlflow"],
    dashboard_port: Annotated[int, _define_port_option("dashboard")] = DEFAULT_PORTS["dashboard"],
    as_json: AsJson = False,
) -> None:
    """Serve Dagster, MLflow and the dashboard, and watch the inbox."""
    from dentpipe.services import run_servers

    home = Home.open()

    def print_urls(urls: dict[str, str]) -> None:
        report = urls | {"inbox": str(home.inbox_directory)}
        print_report(report, _SUMMARY.format(**report), as_json)
        print_stderr("Ctrl-C stops the servers.")

    print_stderr("Starting.")
    ports = {"dagster": dagster_port, "mlflow": mlflow_port, "dashboard": dashboard_port}
    run_servers(home, ports, print_urls)
    print_stderr("Stopped.")
