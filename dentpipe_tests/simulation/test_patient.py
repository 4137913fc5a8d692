import numpy as np
import pytest
from scipy import ndimage

from dentpipe.errors import DentpipeError
from dentpipe.imaging.write import write_nifti
from dentpipe.simulation.patient import simulate_patient
from dentpipe.simulation.shapes import read_tooth_templates
from dentpipe.teeth.fdi import PERMANENT_ARCH, PERMANENT_NUMBERS, Jaw, get_jaw


@pytest.fixture(scope="module")
def patient():
    return simulate_patient(4, missing=3)


def compute_centroids(labels):
    present_numbers = [fdi for fdi in np.unique(labels).tolist() if fdi in PERMANENT_NUMBERS]
    return dict(
        zip(
            present_numbers,
            np.array(ndimage.center_of_mass(labels > 0, labels, present_numbers)),
            strict=True,
        )
    )


def test_scanner_changes_intensities_but_not_labels(patient):
    other_patient = simulate_patient(4, missing=3, scanner=1)
    assert np.array_equal(other_patient.labels.voxels, patient.labels.voxels)
    assert not np.array_equal(other_patient.scan.voxels, patient.scan.voxels)


def test_fdi_numbers_match_side_and_jaw(patient):
    centroids = {
        fdi: patient.labels.to_patient(index)
        for fdi, index in compute_centroids(patient.labels.voxels).items()
    }
    assert sum(fdi % 10 < 8 for fdi in centroids) == 25
    mean_centroid = np.mean(list(centroids.values()), axis=0)
    for fdi, (x, _, z) in centroids.items():
        if fdi % 10 > 2:
            assert (x > mean_centroid[0]) == (fdi // 10 in (2, 3))
        assert (z > mean_centroid[2]) == (get_jaw(fdi) is Jaw.UPPER)


def test_teeth_have_high_intensity(patient):
    assert np.median(patient.scan.voxels[patient.labels.voxels > 0]) > np.percentile(patient.scan.voxels, 85)


def test_panoramic_has_standard_orientation_and_lesions_inside_teeth(patient):
    panoramic = patient.render_panoramic()
    centroids = compute_centroids(panoramic.teeth)
    for arch_numbers in PERMANENT_ARCH.values():
        columns = [centroids[fdi][1] for fdi in arch_numbers if fdi in centroids]
        assert len(columns) > 9 and columns == sorted(columns)
    assert panoramic.caries.any()
    assert (panoramic.teeth[panoramic.caries] > 0).mean() > 0.95


def test_templates_are_extracted_from_label_volume(patient, tmp_path):
    write_nifti(patient.labels, tmp_path / "donor.nii.gz")
    (templates,) = read_tooth_templates(tmp_path)
    true_widths = {
        (get_jaw(tooth.fdi), tooth.fdi % 10): tooth.shape.width for tooth in patient.dentition.sockets
    }
    assert len(templates) >= 13
    assert np.median([abs(shapes[0].width - true_widths[key]) for key, shapes in templates.items()]) < 0.7


def test_directory_without_label_volumes_is_rejected(tmp_path):
    with pytest.raises(DentpipeError, match="no NIfTI label volume"):
        read_tooth_templates(tmp_path)
