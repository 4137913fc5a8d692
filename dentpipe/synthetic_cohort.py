"""Writers for cohorts of simulated patients, in typical hospital export layouts."""

import csv
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from tqdm import tqdm

from dentpipe.errors import DentpipeError
from dentpipe.imaging.write import write_dicom_series, write_mha, write_nifti, write_png
from dentpipe.ingestion.schemes import write_fdi_names
from dentpipe.simulation.patient import SimulatedPatient, simulate_patient
from dentpipe.simulation.shapes import read_tooth_templates


def simulate_patients(
    patient_count: int, scanner: int, seed: int, anatomy: Path | None
) -> Iterator[SimulatedPatient]:
    templates = read_tooth_templates(anatomy) if anatomy else []
    seeds = np.random.SeedSequence([seed, scanner]).generate_state(patient_count).tolist()
    return (
        simulate_patient(patient_seed, templates=templates, scanner=scanner)
        for patient_seed in tqdm(seeds, "Simulating", unit="patient")
    )


def write_toothfairy2(
    output_directory: Path, patients: Iterable[SimulatedPatient], *, labelled_count: int
) -> None:
    """Write the CBCT scans in the layout of the ToothFairy2 dataset."""
    _require_empty_directory(output_directory)
    for name in ("imagesTr", "labelsTr"):
        (output_directory / name).mkdir(parents=True)
    for index, patient in enumerate(patients, 1):
        case_name = f"ToothFairy2P_{index:03d}"
        write_mha(patient.scan, output_directory / "imagesTr" / f"{case_name}_0000.mha")
        if index <= labelled_count:
            write_mha(patient.labels, output_directory / "labelsTr" / f"{case_name}.mha")
    write_fdi_names(output_directory)


def write_cohort(
    output_directory: Path, patients: Iterable[SimulatedPatient], *, labelled_count: int, scanner: int
) -> None:
    """Write a DICOM series and a PNG per patient, `manifest.csv`, and labels for `labelled_count`."""
    _require_empty_directory(output_directory)
    for name in ("images", "labels", "teeth", "masks") if labelled_count else ("images",):
        (output_directory / name).mkdir(parents=True)
    manifest_rows = [("file", "patient")]
    for index, patient in enumerate(patients, 1):
        radiograph = patient.render_panoramic()
        patient_id, cbct, xray = (f"SIM-{patient.seed}", f"cbct-{index:03d}", f"xray-{index:03d}.png")
        tags = {
            "PatientID": patient_id,
            "Manufacturer": "Simulated",
            "ManufacturerModelName": f"scanner {scanner}",
        }
        write_dicom_series(patient.scan, output_directory / "images" / cbct, tags)
        write_png(radiograph.scan.pixels, output_directory / "images" / xray)
        manifest_rows += [(f"images/{cbct}", patient_id), (f"images/{xray}", patient_id)]
        if index <= labelled_count:
            write_nifti(patient.labels, output_directory / "labels" / f"{cbct}.nii.gz")
            write_png(radiograph.teeth, output_directory / "teeth" / xray)
            write_png(radiograph.caries, output_directory / "masks" / xray)
    write_fdi_names(output_directory)
    with (output_directory / "manifest.csv").open("w", newline="") as file:
        csv.writer(file).writerows(manifest_rows)


def _require_empty_directory(output_directory: Path) -> None:
    if output_directory.exists() and any(output_directory.iterdir()):
        raise DentpipeError(f"{output_directory} is not empty. Choose a new or empty directory.")
