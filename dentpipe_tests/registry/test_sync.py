import shutil

import pytest

from dentpipe.registry import sync
from dentpipe.registry.registry import Registry
from dentpipe.registry.sync import resolve_champions


def test_unchanged_registry_is_not_synced_again(processed_home, monkeypatch):
    champions = resolve_champions(processed_home)
    assert Registry(processed_home).get_aliases("caries")["champion"] == 1  # A read changes no file.
    monkeypatch.setattr(sync, "_sync_registry", lambda home: pytest.fail("MLflow was loaded"))
    assert resolve_champions(processed_home) == champions


def test_deleted_files_and_alias_change_trigger_sync(processed_home):
    champions = resolve_champions(processed_home)
    processed_home.champions_path.unlink()
    assert resolve_champions(processed_home) == champions
    shutil.rmtree(model_directory := champions["caries"].get_directory(processed_home))
    assert resolve_champions(processed_home) == champions and model_directory.is_dir()
    Registry(processed_home).client.set_registered_model_alias("caries", "champion", "2")
    assert resolve_champions(processed_home)["caries"].version == 2
