import json
import subprocess
import sys

import pytest

from dentpipe.errors import DentpipeError
from dentpipe.storage.home import Home


def test_new_home_has_a_marker_and_owner_only_permissions(tmp_path):
    (tmp_path / "home").mkdir(0o755)
    home = Home.open(tmp_path / "home")
    assert json.loads((home.root / "dentpipe.json").read_text()) == {"format": 1}
    assert all(path.stat().st_mode & 0o077 == 0 for path in [home.root, *home.root.rglob("*")])


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [("dentpipe.json", '{"format": 2}', "has format 2"), ("thesis.txt", "", "not a dentpipe home")],
)
def test_newer_format_or_foreign_directory_raises_without_changes(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    tmp_path.chmod(0o755)
    with pytest.raises(DentpipeError, match=message):
        Home.open(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == [name]
    assert tmp_path.stat().st_mode & 0o777 == 0o755


def test_inbox_must_be_outside_the_home(tmp_path, monkeypatch):
    home = Home.locate(tmp_path / "home")
    assert home.inbox_directory == tmp_path / "home-inbox"
    monkeypatch.setenv("DENTPIPE_INBOX", str(home.root / "inbox"))
    with pytest.raises(DentpipeError, match="inside one another"):
        _ = home.inbox_directory


def test_lock_excludes_other_processes_until_its_holder_is_killed(tmp_path):
    home = Home.open(tmp_path)
    script = f"from {Home.__module__} import *\nwith Home.open({str(tmp_path)!r}).lock(): print(); input()"
    pipe_options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-u", "-c", script], **pipe_options) as process:
        process.stdout.readline()
        assert home.is_locked()
        process.kill()
    with home.lock(), home.lock():
        assert not home.is_locked()
