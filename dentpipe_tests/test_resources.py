import shutil

from dentpipe.resources import compute_weights_hash


def test_weights_hash_depends_on_the_config_but_not_the_card(models, tmp_path):
    directory = shutil.copytree(models / "caries-fcm", tmp_path / "copy")
    (directory / "card.md").write_text("Reworded.")
    assert compute_weights_hash(directory) == compute_weights_hash(models / "caries-fcm")
    (directory / "config.json").write_text("{}")
    assert compute_weights_hash(directory) != compute_weights_hash(models / "caries-fcm")
