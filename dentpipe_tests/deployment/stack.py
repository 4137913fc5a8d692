"""The services of docker/compose.yaml as plain processes, with its commands, variables and health checks.

In the tests' namespaces, the service names resolve to loopback, /srv replaces the volumes, and Debian's
PostgreSQL, Redis and Caddy replace their images.
"""

import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import yaml

from dentpipe_tests.isolation import mount_file_system

DOCKER = Path(__file__).parents[2] / "docker"
SRV = Path("/srv")
SETTINGS = {
    "DENTPIPE_SECRET": "made-for-this-test",
    "DENTPIPE_INBOX": "/srv/inbox",
    "DENTPIPE_WORKER_THREADS": "1",
}
LOGIN = ("ada", "her password")
PORTS = {
    **{"postgres": 5432, "redis": 6379, "mlflow": 5000, "code": 4000},
    **{"webserver": 3000, "dashboard": 8050, "proxy": 8080},
}
PATH = os.pathsep.join(
    [
        str(Path(sys.executable).parent),
        *map(str, Path("/usr/lib/postgresql").glob("*/bin")),
        os.environ["PATH"],
    ]
)
TIMEOUT_SECONDS = 400
AS_NON_ROOT = ["unshare", "--map-user=1000", "--map-group=1000"]


def load_services(settings=SETTINGS):
    """Interpolate variables as compose does. Raise KeyError if a required one is unset."""

    def interpolate(match):
        name, default_value = match.groups()
        return (
            "$"
            if name is None
            else settings[name]
            if default_value is None
            else settings.get(name, default_value)
        )

    text = re.sub(
        r"\$\$|\$\{(\w+)(?::-([^}]*)|:\?[^}]*)?\}", interpolate, (DOCKER / "compose.yaml").read_text()
    )
    return yaml.safe_load(text)["services"]


def wait_until(condition, description, interval=0.5):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline, f"Timed out waiting for {description}."
        time.sleep(interval)
    return value


class ComposeStack:
    def __init__(self, directory, exit_stack):
        """`exit_stack` receives the callbacks that kill the services and unmount."""
        self.directory, self.services, self.processes = directory, load_services(), {}
        (directory / "srv" / "dagster").mkdir(parents=True)
        (directory / "hosts").write_text(
            f"127.0.0.1 localhost {socket.gethostname()} {' '.join(self.services)}\n"
        )
        for source, target in ((directory / "srv", SRV), (directory / "hosts", "/etc/hosts")):
            exit_stack.enter_context(mount_file_system(source, target, "--bind"))
        exit_stack.callback(lambda: self.kill(*self.processes))
        for name in ("dagster/dagster.yaml", "dagster/workspace.yaml", "Caddyfile"):
            shutil.copyfile(DOCKER / Path(name).name, SRV / name)
        password_hash = self.execute("proxy", "caddy", "hash-password", "--plaintext", LOGIN[1])
        (SRV / "logins").write_text(f"{LOGIN[0]} {password_hash}")
        self.services["postgres"]["environment"]["PGDATA"] = str(directory / "database")

    def start_all(self):
        self._create_databases()
        for service_names in (
            ["redis", "mlflow"],
            ["code"],
            ["webserver", "daemon", "dashboard", "proxy", "trainer"],
        ):
            self.start(*service_names)
        self.start(
            *(
                f"worker-{replica_index}"
                for replica_index in range(self.services["worker"]["deploy"]["replicas"])
            )
        )

    def start(self, *names):
        for name in names:
            service = name.partition("-")[0]
            with (self.directory / f"{name}.log").open("ab") as log_file:
                self.processes[name] = subprocess.Popen(
                    [*AS_NON_ROOT, *shlex.split(self.services[service]["command"])],
                    stdout=log_file,
                    stderr=log_file,
                    start_new_session=True,
                    **self._get_process_options(service),
                )
        for name in PORTS.keys() & names:
            wait_until(lambda name=name: self._is_listening(name), name)

    def kill(self, *names):
        """Send SIGKILL to the services and all their descendants."""
        for name in names:
            process = self.processes.pop(name)
            with suppress(psutil.NoSuchProcess):
                descendants = [*psutil.Process(process.pid).children(recursive=True)]
                os.killpg(process.pid, signal.SIGKILL)
                for descendant in descendants:
                    with suppress(psutil.NoSuchProcess):
                        descendant.kill()
            process.wait()

    def execute(self, service, *command, exit_code=0):
        """Like `docker compose exec`."""
        result = subprocess.run(
            [*AS_NON_ROOT, *command], capture_output=True, text=True, **self._get_process_options(service)
        )
        assert result.returncode == exit_code, f"{command}: {result.stdout}{result.stderr}"
        return result.stderr if exit_code else result.stdout

    def check_health(self, service):
        healthcheck_type, *command = self.services[service]["healthcheck"]["test"]
        self.execute(service, *(["sh", "-c", *command] if healthcheck_type == "CMD-SHELL" else command))

    def query(self, sql):
        return self._run_psql("--dbname=dagster", f"--command={sql}")

    def _run_psql(self, *arguments):
        return self.execute("code", "psql", "--host=postgres", "--username=dentpipe", "-At", *arguments)

    def _create_databases(self):
        """Do what the entry point of the PostgreSQL image does."""
        (self.directory / "password").write_text(SETTINGS["DENTPIPE_SECRET"])
        options = [
            "--username=dentpipe",
            "--auth=scram-sha-256",
            f"--pwfile={self.directory}/password",
            "--no-sync",
        ]
        self.execute("postgres", "initdb", "--encoding=UTF8", *options)
        with (self.directory / "database" / "postgresql.conf").open("a") as config_file:
            config_file.write("unix_socket_directories = ''\n")
        self.start("postgres")
        self._run_psql("--dbname=postgres", f"--file={DOCKER / 'databases.sql'}")

    def _get_process_options(self, service):
        image = {
            "PATH": PATH,
            "HOME": str(self.directory),
            "PYTHONPATH": str(DOCKER.parent),
            "LANG": "C.UTF-8",
        }
        environment_variables = {
            name: str(value) for name, value in self.services[service]["environment"].items()
        }
        return {"env": image | environment_variables, "cwd": SRV / "dagster"}

    def _is_listening(self, name):
        assert self.processes[name].poll() is None, (self.directory / f"{name}.log").read_text()
        if name == "postgres":  # It accepts connections before it is ready.
            return not subprocess.run(["pg_isready", "-qh", "localhost"], env={"PATH": PATH}).returncode
        with socket.socket() as probe_socket:
            return probe_socket.connect_ex(("127.0.0.1", PORTS[name])) == 0
