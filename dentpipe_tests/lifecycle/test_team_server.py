import os
import signal
import socket
import subprocess
import sys
import time

import pytest
from PIL import Image

from dentpipe.lifecycle.gate import Gate
from dentpipe.lifecycle.promote import promote_model, rollback_model
from dentpipe.registry.registry import Registry
from dentpipe.storage.home import Home

pytestmark = pytest.mark.integration

CARIES = "caries"


@pytest.fixture
def server(tmp_path, monkeypatch):
    """A real MLflow server as MLFLOW_TRACKING_URI. Yields its artifact directory."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = probe.getsockname()
    options = ["--host=127.0.0.1", f"--port={address[1]}", "--workers=1", "--backend-store-uri=sqlite:///db"]
    process = subprocess.Popen(
        [sys.executable, "-m", "mlflow", "server", *options, "--artifacts-destination=artifacts"],
        cwd=tmp_path,
        env=os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"},
        process_group=0,
    )
    try:
        while process.poll() is None:
            with socket.socket() as probe:
                if probe.connect_ex(address) == 0:
                    break
            time.sleep(0.5)
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{address[1]}")
        yield tmp_path / "artifacts"
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def test_homes_on_one_server_share_champions_and_history_and_erase_examples(server, tmp_path):
    north, south = Home.open(tmp_path / "north"), Home.open(tmp_path / "south")
    promote_model(north, CARIES, 2, Gate(), by="Ada", reason="a trial", force=True)
    registry = Registry(south)
    assert registry.sync_champions()[CARIES].version == 2
    rollback_model(south, CARIES, by="Bo")
    assert Registry(north).sync_champions()[CARIES].version == 1
    assert [change.by for change in Registry(north).list_changes(CARIES)] == ["dentpipe", "Ada", "Bo"]
    assert not (north.root / "mlflow").exists()

    Image.new("L", (2, 2)).save(image_path := tmp_path / "image_path.png")
    with registry.start_run("train", {}).open() as run:
        run.log_examples({"erased": {"after": image_path}, "kept": {"after": image_path}})
    registry.erase_examples(["erased"])
    assert [path.parent.name for path in server.rglob("after.png")] == ["kept"]
