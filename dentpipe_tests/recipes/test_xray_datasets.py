import pytest

from dentpipe.imaging.digest import compute_content_hash
from dentpipe.networks.bundle import read_config
from recipes.xray_datasets import NUMBERING, VIEWS, Split, list_images
from recipes.xray_teeth_labels import MIXED_DENTITIONS


@pytest.mark.parametrize("source", VIEWS)
def test_splits_partition_source(shared_data, source):
    paths = [image.path for split in Split for image in list_images(shared_data, source, split)]
    assert sorted(paths) == sorted((shared_data / source / "images").iterdir())


@pytest.mark.parametrize("source", VIEWS)
def test_pretrained_models_saw_no_test_image(shared_data, models, source):
    training_hashes = {
        value for name in ("xray-teeth", "caries") for value in read_config(models / name)["trained_on"]
    }
    first_training_image = list_images(shared_data, source, Split.TRAIN)[0]
    assert compute_content_hash(first_training_image.read_radiograph()) in training_hashes
    for image in list_images(shared_data, source, Split.TEST):
        assert compute_content_hash(image.read_radiograph()) not in training_hashes


def test_label_corrections_apply_to_training_images_only(shared_data):
    assert MIXED_DENTITIONS.keys() <= {
        image.path.stem for image in list_images(shared_data, NUMBERING, Split.TRAIN)
    }
