import numpy as np

from dentpipe.imaging.resample import build_grid_affine
from dentpipe.imaging.volume import Volume
from dentpipe.tasks.cbct_teeth.components import extract_components

X, Y, Z = np.indices((48, 48, 80)) * 0.4
DENTINE = np.ones(X.shape)


def make_sphere(y, z, radius):
    return np.sqrt((X - 10) ** 2 + (Y - y) ** 2 + (Z - z) ** 2) < radius


def extract_points(mask, image=DENTINE):
    logits = Volume(np.where(mask, 5, -5).astype(np.float32), build_grid_affine([0, 0, 0], 0.4))
    return [
        component.to_patient(np.argwhere(component.voxels > 0))
        for component in extract_components(logits, image)
    ]


def test_touching_teeth_are_split_and_sorted_coronal_first():
    erupted_points, unerupted_points = extract_points(make_sphere(7, 12, 4.5) | make_sphere(10, 20, 4.2))
    np.testing.assert_allclose(
        [erupted_points.mean(0), unerupted_points.mean(0)], [[10, 10, 20], [10, 7, 12]], atol=0.2
    )


def test_molar_keeps_roots_and_pulp_and_drops_small_components():
    root_mask = (np.hypot(X - 10, np.abs(Y - 10) - 3) < 1.7) & (Z > 8) & (Z < 20)
    molar_mask = make_sphere(10, 22, 5.2) | root_mask
    (component,) = extract_points(molar_mask & ~make_sphere(10, 22, 1) | make_sphere(3, 3, 1))
    assert len(component) == molar_mask.sum()


def test_implant_is_rejected_and_metal_crown_is_kept():
    cylinder_mask = (np.hypot(X - 10, Y - 10) < 2.5) & (Z > 6) & (Z < 26)
    assert extract_points(cylinder_mask, np.where(Z < 18, 2.5, 1)) == []
    assert len(extract_points(cylinder_mask, np.where(Z > 18, 2.5, 1))) == 1


def test_empty_mask_yields_no_components():
    assert extract_points(X < 0) == []
