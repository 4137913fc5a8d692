"""The server processes of `dentpipe up`."""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil

from dentpipe.errors import DentpipeError
from dentpipe.storage.home import Home
from dentpipe.urls import HOST, get_port_variable

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
STOP_TIMEOUT_SECONDS = 3


def run_servers(home: Home, ports: dict[str, int], on_ready: Callable[[dict[str, str]], None]) -> None:
    """Run the servers until interrupted or until one exits. `on_ready` receives their URLs."""
    if home.is_locked("up"):
        raise DentpipeError("`dentpipe up` is already running for this home.")
    if remote_uri := os.environ.get("MLFLOW_TRACKING_URI"):
        ports = {name: port for name, port in ports.items() if name != "mlflow"}
    ports = {name: _resolve_port(name, port) for name, port in ports.items()}
    home.inbox_directory.mkdir(parents=True, exist_ok=True)
    for signal_number in STOP_SIGNALS:
        signal.signal(signal_number, signal.default_int_handler)
    process_group = _ProcessGroup(home)
    with home.lock("up"), tempfile.TemporaryDirectory() as temp_directory:
        try:
            _start_servers(process_group, home, ports, Path(temp_directory))
            process_group.wait_until(lambda: all(map(_is_port_open, ports.values())))
            urls = {name: f"http://{HOST}:{port}" for name, port in ports.items()}
            on_ready({"mlflow": remote_uri or ""} | urls)
            process_group.wait_until(lambda: False)
        except KeyboardInterrupt:
            pass
        finally:
            for signal_number in STOP_SIGNALS:
                signal.signal(signal_number, signal.SIG_IGN)
            process_group.stop()


def _start_servers(group: _ProcessGroup, home: Home, ports: dict[str, int], temp_directory: Path) -> None:
    from dentpipe.defs.instance import fail_orphaned_runs, open_instance
    from dentpipe.defs.private_api import DAEMON_MODULE
    from dentpipe.registry.location import get_artifact_root, get_tracking_uri
    from dentpipe.registry.sync import resolve_champions

    with open_instance(home) as instance:  # Also creates the schema, on which the servers would race.
        fail_orphaned_runs(instance, backlog=False)
    group.environment |= {
        "DENTPIPE_HOME": str(home.root),
        "DENTPIPE_INBOX": str(home.inbox_directory),
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        "MLFLOW_ENABLE_AI_GATEWAY": "false",  # It connects to hosted language models.
        "MLFLOW_ENABLE_ASSISTANT_SANDBOX": "true",  # Otherwise any local user can run commands.
        **{get_port_variable(name): str(port) for name, port in ports.items()},
    }
    socket_path = temp_directory / "code"  # One code server for the UI and the daemon; owner-only.
    module_option = "--module-name=dentpipe.defs.definitions"
    group.start("code", "dagster", "api", "grpc", f"--socket={socket_path}", module_option)
    resolve_champions(home)
    if "mlflow" in ports:
        group.start(
            "mlflow",
            *("mlflow", "server", f"--host={HOST}", f"--port={ports['mlflow']}", "--workers=1"),
            f"--backend-store-uri={get_tracking_uri(home)}",
            f"--default-artifact-root={get_artifact_root(home)}",
            "--no-serve-artifacts",
        )
    listen_option = f"--listen={HOST}:{ports['dashboard']}"
    group.start("dashboard", "waitress", listen_option, "--call", "dentpipe.dashboard.app:create_app")

    group.wait_until(socket_path.exists)
    workspace = temp_directory / "workspace.yaml"
    code_location = {"grpc_server": {"socket": str(socket_path), "location_name": "dentpipe"}}
    workspace.write_text(json.dumps({"load_from": [code_location]}))
    group.start("daemon", DAEMON_MODULE, "run", f"--workspace={workspace}", "--log-level=warning")
    port_option = f"--port={ports['dagster']}"
    group.start("dagster", "dagster_webserver", f"--host={HOST}", port_option, f"--workspace={workspace}")


class _ProcessGroup:
    """Server subprocesses that are stopped together."""

    def __init__(self, home: Home) -> None:
        self.log_directory = home.logs_directory
        self.log_directory.mkdir(exist_ok=True)
        self.environment: dict[str, str] = {}
        self.servers: dict[str, subprocess.Popen[bytes]] = {}
        self.descendants: set[psutil.Process] = set()

    def start(self, name: str, module: str, *arguments: str) -> None:
        with (self.log_directory / f"{name}.log").open("wb") as log_file:
            self.servers[name] = subprocess.Popen(
                [sys.executable, "-P", "-m", module, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=log_file,
                stderr=log_file,
                cwd=self.log_directory,
                env=os.environ | self.environment,
            )

    def wait_until(self, predicate: Callable[[], bool]) -> None:
        while not predicate():
            self._track_descendants()
            for name, server in self.servers.items():
                if server.poll() is not None:
                    raise DentpipeError(f"The {name} server stopped. See {self.log_directory / name}.log")
            time.sleep(0.5)

    def stop(self) -> None:
        self._track_descendants()
        for process in self.descendants:
            with suppress(psutil.NoSuchProcess):
                process.terminate()
        for process in psutil.wait_procs(list(self.descendants), STOP_TIMEOUT_SECONDS)[1]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        psutil.wait_procs(list(self.descendants), 1)

    def _track_descendants(self) -> None:
        """Record descendants early: the children of a server that has exited are reparented."""
        running_processes = {process for process in self.descendants if process.is_running()}
        self.descendants = running_processes | set(psutil.Process().children(recursive=True))


def _resolve_port(name: str, port: int) -> int:
    try:
        with socket.create_server((HOST, port)) as server_socket:
            return server_socket.getsockname()[1]
    except OSError as error:
        message = f"Port {port} cannot be used: {os.strerror(error.errno or 0).lower()}."
        raise DentpipeError(f"{message} Choose another with --{name}-port.") from None


def _is_port_open(port: int) -> bool:
    with socket.socket() as client_socket:
        return client_socket.connect_ex((HOST, port)) == 0
