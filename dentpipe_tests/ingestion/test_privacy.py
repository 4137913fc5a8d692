"""An end-to-end test with a canary string in every field and path that can contain an identifier."""

import gzip
import shutil
import zipfile

import nibabel
import numpy as np
import pydicom
import SimpleITK
from PIL import Image, PngImagePlugin

from dentpipe.imaging.read import read_scan
from dentpipe.ingestion.schemes import write_fdi_names
from dentpipe_tests import builders as build

CANARY = "zzcanary"
TEXT_TAGS = (
    "PatientName PatientID OtherPatientIDs InstitutionName ReferringPhysicianName AccessionNumber StudyID "
    "StudyDescription SeriesDescription StationName ImageComments ManufacturerModelName DeviceSerialNumber"
)
STUDY = "1.2.826.0.1.987654321"


def insert_canary(path, person):
    dataset = pydicom.dcmread(path)
    dataset.update(dict.fromkeys(TEXT_TAGS.split(), f"ZZCANARY{person}"))
    dataset.StudyInstanceUID, dataset.PatientBirthDate = f"{STUDY}.{person}", "19610203"
    dataset.RequestAttributesSequence = [
        build.make_dataset(ScheduledProtocolCodeSequence=[build.make_dataset(CodeMeaning=CANARY)])
    ]
    dataset.private_block(0x0009, CANARY, create=True).add_new(1, "LO", CANARY)
    dataset.save_as(path)
    return path


def write_canary_cohort(source_directory, simulated_cohort, new_xray):
    images = source_directory / f"{CANARY} clinic" / "images"
    for path in shutil.copytree(simulated_cohort / "images" / "cbct-001", images / CANARY).iterdir():
        insert_canary(path, 1)
    build.edit_tags(path, PixelData=bytes(len(pydicom.dcmread(path).PixelData)))  # Changes the content hash.
    xrays = [
        read_scan(new_xray(source_directory.parent / "xray.png", columns)).pixels for columns in (1, 2, 3)
    ]
    insert_canary(build.write_dicom_xray(images / f"{CANARY}.dcm", values=xrays[0]), 1)
    exif, png_info = Image.Exif(), PngImagePlugin.PngInfo()
    exif[0x013B] = CANARY
    png_info.add_text("Author", CANARY)
    build.write_image(images / f"{CANARY}-1.jpg", xrays[1], exif=exif, comment=CANARY)
    build.write_image(images / f"{CANARY}-2.png", xrays[2], pnginfo=png_info)
    build.write_image(images.with_name("masks") / f"{CANARY}-2.png", xrays[2] > 250, pnginfo=png_info)
    nifti_image = nibabel.Nifti1Image(build.make_volume(1).voxels, np.eye(4))
    nifti_image.header["descrip"] = nifti_image.header["aux_file"] = CANARY
    nibabel.save(nifti_image, images / f"{CANARY}-3.nii.gz")
    nrrd_image = SimpleITK.GetImageFromArray(build.make_volume(2).voxels)
    nrrd_image[CANARY] = CANARY
    SimpleITK.WriteImage(nrrd_image, images / f"{CANARY}-4.nrrd")

    [insert_canary(path, 2) for path in build.write_series(source_directory / f"{CANARY} gap", 3)][2].unlink()
    build.truncate_file(insert_canary(build.write_dicom_xray(source_directory / f"{CANARY}-cut.dcm"), 3))
    build.truncate_file(shutil.copy(images / f"{CANARY}-4.nrrd", source_directory / f"{CANARY}-cut.nrrd"))
    for name in ("-text.png", "-broken.zip", ".txt", "-nobody.points.csv"):
        (source_directory / f"{CANARY}{name}").write_text(CANARY * 30)
    (images / f"{CANARY}-3.points.csv").write_text(f"fdi,x,y,z\n{CANARY},1,2,3")
    with zipfile.ZipFile(source_directory / f"{CANARY}.zip", "w") as archive:
        archive.write(images / f"{CANARY}.dcm", f"{CANARY}/{CANARY}.dcm")
    write_fdi_names(source_directory)
    rows = [f"{CANARY}-1.jpg;{CANARY}-4;{CANARY} clinic;{CANARY}", f"{CANARY}-typo;{CANARY}"]
    (source_directory / "manifest.csv").write_text("\n".join([CANARY, "file;patient;site;note", *rows]))


def find_leaks(directory, words=(CANARY, STUDY, "19610203")):
    """Return the files outside vault/ whose name or decompressed content contains one of `words`."""
    leaking_files = []
    for path in directory.rglob("*"):
        name = path.relative_to(directory)
        content = path.read_bytes() if path.is_file() and name.parts[0] != "vault" else b""
        if content.startswith(b"\x1f\x8b"):
            content += gzip.decompress(content)
        elif content.startswith(b"PK\x03\x04"):
            with zipfile.ZipFile(path) as archive:
                content += b"".join(map(archive.read, archive.namelist()))
        content = (bytes(name) + content).lower()
        if any(word.encode(encoding) in content for word in words for encoding in ("ascii", "utf-16-le")):
            leaking_files.append(str(name))
    return leaking_files


def test_identifiers_do_not_leak_and_erasure_leaves_no_trace(
    cli, processed_home, simulated_cohort, write_new_xray, source_directory, tmp_path, query, capfd
):
    write_canary_cohort(source_directory, simulated_cohort, write_new_xray)
    assert len(find_leaks(source_directory)) > 20

    def dump_warehouse():
        tables = query(processed_home, "select database, schema, name from (show all tables)")
        return str(
            [query(processed_home, "from " + ".".join(f'"{part}"' for part in name)) for name in tables]
        )

    commands = [
        cli("run", source_directory, "--cohort", "messy", "--site", "south", "--dry-run"),
        run := cli("run", source_directory, "--cohort", "messy", "--site", "south", "--json"),
        cli("status"),
        cli("export", "--out", tmp_path / "out" / "export", "--cohort", "messy", "--images"),
        cli("report", "--out", tmp_path / "out" / "report.html"),
    ]
    assert [command.code for command in commands] == [0] * 5, commands
    assert [run.json["intake"][count_key] for count_key in ("taken", "duplicates", "quarantined")] == [
        6,
        1,
        5,
    ]
    assert len(list((tmp_path / "out").rglob("teeth.dcm"))) == 4
    assert find_leaks(processed_home.root) == find_leaks(tmp_path / "out") == []
    assert CANARY not in f"{commands} {capfd.readouterr()} {dump_warehouse()}".lower()
    assert f"{CANARY}-cut.dcm" in cli("status", "--reidentify").out

    (identity,) = cli("lookup", "ZZCANARY1", "--json").json["matches"]
    patient_identifiers = [identity["pseudonym"], *identity["scans"]]
    assert all(identifier in dump_warehouse() for identifier in patient_identifiers)
    assert cli("forget", "ZZCANARY1", "--json").json["scans"] == 2
    rerun_report = cli("run", source_directory, "--cohort", "messy", "--json").json
    assert (rerun_report["processed"], rerun_report["intake"]["forgotten"]) == (0, 3)
    assert find_leaks(processed_home.root, patient_identifiers) == []
    assert not any(identifier in dump_warehouse() for identifier in patient_identifiers)
    database_bytes = processed_home.identity_database.read_bytes()
    assert not any(
        identifier.encode() in database_bytes for identifier in [*patient_identifiers, "ZZCANARY1"]
    )


def test_erasure_covers_pseudonym_before_reassignment(cli, processed_home, write_new_xray, source_directory):
    write_new_xray(source_directory / "a.png", 4)
    (anonymous_patient,) = cli("run", source_directory, "--cohort", "late", "--json").json["intake"][
        "patients"
    ]
    (source_directory / "manifest.csv").write_text("file,patient\na.png,7")
    assert cli("run", source_directory, "--cohort", "late", "--json").json["processed"] == 1
    (identity,) = cli("lookup", "7", "--json").json["matches"]
    assert cli("forget", "7").code == 0
    assert (
        find_leaks(processed_home.root, [anonymous_patient, identity["pseudonym"], *identity["scans"]]) == []
    )
