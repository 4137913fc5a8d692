import shutil
import zipfile
from datetime import datetime

import openpyxl
import pytest

from dentpipe.errors import DentpipeError
from dentpipe.ingestion.dates import infer_day_first, parse_date
from dentpipe.ingestion.discovery import discover_scans
from dentpipe.ingestion.identity_store import IdentityStore
from dentpipe.ingestion.lookup import look_up_patients
from dentpipe.ingestion.manifest import ManifestRow
from dentpipe.storage.scans import list_all_scans
from dentpipe_tests import builders as build

MANIFEST = "file,patient,date,split\nMüller/a.png,007,2024-03-25,train\nct,7,2024-02-01,validation\n"
EXPECTED = {
    "a": ManifestRow("007", None, "2024-03-25", "train"),
    "ct": ManifestRow("7", None, "2024-02-01", "validation"),
}


@pytest.fixture
def read_rows(source_directory):
    build.write_image(source_directory / "Müller" / "a.png")
    build.write_series(source_directory / "ct")

    def discover_rows(content=None):
        if content is not None:
            (source_directory / "Manifest.CSV").write_bytes(
                content.encode() if isinstance(content, str) else content
            )
        with discover_scans([source_directory]) as discovery:
            return {source.name: source.row for source in discovery.sources}

    return discover_rows


@pytest.mark.parametrize(
    "content",
    [
        MANIFEST,
        *(MANIFEST.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "cp1252")),
        *(MANIFEST.replace(",", separator) for separator in (";", "\t", "|", " , ")),
        *(MANIFEST.replace("\n", line_ending) for line_ending in ("\r\n", "\r", ",,\n,,,\n\n")),
        "sep=;\nScans, spring 2024\n\n" + MANIFEST.replace(",", ";"),
        MANIFEST.upper(),
        MANIFEST.replace("file", "File Name"),
        ("患者一覧、歯科放射線科の検査\n" + MANIFEST.replace("Müller/", "")).encode("shift_jis"),
        MANIFEST.replace("patient", "Patient ID").replace("validation", "Val").replace("007", "'007"),
        MANIFEST.replace("2024-03-25", "25/03/2024").replace("2024-02-01", "01/02/2024"),
        MANIFEST.replace("2024-03-25", "3/25/24 10:30").replace("2024-02-01", "2/1/24 9:00"),
        *(MANIFEST.replace("Müller/a.png", name) for name in (".\\Müller\\a.png", "a.png", "a", "Müller/")),
        MANIFEST.replace("ct,", "ct/0003.dcm,"),
        MANIFEST.replace("ct,7", "ct,7.0"),
    ],
)
def test_csv_dialects_and_encodings_are_parsed(content, read_rows):
    assert read_rows(content) == EXPECTED


@pytest.mark.parametrize(
    ("cell", "expected"),
    [("7\N{ZERO WIDTH SPACE}", "7"), ("7\0", "7"), ("A\N{NO-BREAK SPACE}7", "A 7"), ("№7", "№7")],
)
def test_invisible_characters_are_removed_from_id_and_site(cell, expected, read_rows):
    assert read_rows(f"file,patient,site\na.png,{cell},{cell}")["a"] == ManifestRow(expected, expected)


def test_xlsx_manifest_is_parsed(read_rows, source_directory):
    workbook = openpyxl.Workbook()
    workbook.active.append(["About this delivery"])
    sheet = workbook.create_sheet()
    for row in (
        ["Scans"],
        [],
        ["File", "Patient", "Date", "Split"],
        ["a.png", 7, datetime(2024, 3, 25), "Train"],
    ):
        sheet.append(row)
    sheet.append(["ct", 7.0, "1 Feb 2024", "validation"])
    sheet["B4"].number_format = "000"
    workbook.save(source_directory / "manifest.xlsx")
    assert read_rows() == EXPECTED


def test_xlsx_id_over_15_digits_is_rejected(read_rows, source_directory):
    workbook = openpyxl.Workbook()
    for row in (["file", "patient"], ["a.png", 10**15 - 1], ["ct", 1234567890123450]):
        workbook.active.append(row)
    workbook.save(source_directory / "manifest.xlsx")
    with pytest.raises(DentpipeError, match=r"row 3 .* rounded"):
        read_rows()


@pytest.mark.parametrize(
    "text",
    [
        "2024-02-01",
        "20240201",
        "2024/2/1",
        "01.02.2024",
        "1-Feb-24",
        "February 1, 2024",
        "45323",
        "2024-02-01T09:00Z",
    ],
)
def test_parse_date_accepts_format(text):
    assert parse_date(text, None).isoformat() == "2024-02-01"


def test_infer_day_first_returns_none_for_conflicting_orders():
    assert infer_day_first(["25/03/2024", "03/25/2024"]) is None


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("2024-02-01", "01/02/2024", "row 3 .* ambiguous"),
        ("2024-02-01", "zzcanary", "row 3 .* is invalid"),
        ("2024-02-01", "March", "row 3 .* no year"),
        ("2024-02-01", "2024-02-30", "row 3 .* is invalid"),
        ("train", "zzcanary", "row 2 .* split"),
        ("007", "1.23E+11", "row 2 .* rounded the patient id"),
        ("007", "1E+11", "row 2 .* rounded the patient id"),
        *(("007", error, "row 2 .* spreadsheet error") for error in ("#REF!", "#NV", "#DIV/0!", "Err:502")),
        ("007", "7", "rows 2 and 3 .*two splits"),
        ("007", "Doe,Jo", "more cells in row 2"),
        ("ct,", "Müller/a.png,", "rows 2 and 3 .*conflict"),
        ("split\n", "orientation\n", "row 2 .* orientation"),
        ("file", "zzcanary", "no header row"),
    ],
)
def test_errors_cite_row_number_and_omit_cell(old, new, message, read_rows):
    with pytest.raises(DentpipeError, match=message) as error:
        read_rows(MANIFEST.replace(old, new))
    assert new not in str(error.value)


def test_ambiguous_file_name_is_rejected(read_rows, source_directory):
    build.write_image(source_directory / "other" / "a.png", seed=1)
    with pytest.raises(DentpipeError, match="matches several files"):
        read_rows("file,patient\na.png,7")


def test_manifest_option_is_persisted(ingest, source_directory, home, tmp_path):
    build.write_dicom_xray(source_directory / "a.dcm", 1, PatientID="007")
    build.write_image(source_directory / "b.png", seed=2)
    build.write_image(source_directory / "c.png", seed=3)
    (tmp_path / "list.csv").write_text(
        "file,patient,site,date\na.dcm,7,St Mary,2024-02-01\nb,007,st mary\ntypo,9"
    )
    report = ingest(manifest=tmp_path / "list.csv")
    assert report.notes == ["Manifest rows that match no scan: row 4.", "Scans without a manifest row: 1."]
    assert len(report.patients) == 2
    assert ingest().unchanged_count == 3
    (record,) = (scan.record for scan in list_all_scans(home) if scan.record.month == "2024-02")
    with IdentityStore(home) as identity_store:
        assert look_up_patients(identity_store, record.site)[0].site == "St Mary" != record.site


def test_most_specific_row_supplies_each_value(read_rows, source_directory):
    (source_directory / "Müller" / "manifest.csv").write_text("file,split\na.png,test")
    discovery = read_rows("file,patient,site,split,orientation\nMüller,7,north,train,\nMüller/a.png,,,,RF")
    assert discovery["a"] == ManifestRow("7", "north", None, "test", "RF")


def test_manifest_option_merges_with_discovered_manifest(ingest, source_directory, home, tmp_path):
    build.write_image(source_directory / "a.png")
    (source_directory / "manifest.csv").write_text("file,patient\na.png,7")
    (tmp_path / "override.csv").write_text("file,orientation\na.png,RF")
    assert ingest().patients == ingest(manifest=tmp_path / "override.csv").patients
    assert list_all_scans(home)[0].load().mirrored


def discover_summary(*paths):
    with discover_scans(paths) as discovery:
        return (
            {source.name: (source.row, len(source.labels)) for source in discovery.sources},
            discovery.skipped,
            discovery.notes,
        )


def test_glob_of_all_entries_equals_directory(source_directory):
    for name in ("images/a.png", "masks/a.png", "b.png", "b_mask.png"):
        build.write_image(source_directory / name)
    for name in ("notes.txt", "~$manifest.xlsx", ".DS_Store"):
        (source_directory / name).write_text("content")
    (source_directory / "manifest.csv").write_text("file,orientation\na,RF\nb.png,RF")
    assert discover_summary(*source_directory.glob("[!.]*")) == discover_summary(source_directory)
    assert discover_summary(source_directory)[0] == dict.fromkeys("ab", (ManifestRow(orientation="RF"), 1))


@pytest.mark.parametrize("pattern", ["*.png", "cbct", "cbct/*", "cbct/ct/*.dcm", "*.zip", "[am]*"])
def test_manifest_row_applies_for_any_input_path(pattern, ingest, source_directory, home, tmp_path):
    build.write_image(source_directory / "a.png")
    build.write_series(source_directory / "cbct" / "ct")
    shutil.make_archive(
        source_directory / "z", "zip", build.write_image(tmp_path / "z" / "b.png", seed=1).parent
    )
    (source_directory / "manifest.csv").write_text(
        "file,patient,orientation\na,7,RF\ncbct/ct,7,RPS\nz.zip/b.png,7,RF"
    )
    paths = sorted(source_directory.glob(pattern))
    (scan,) = discover_summary(*paths)[0].items()
    assert scan in discover_summary(source_directory)[0].items()
    if "dcm" not in pattern:
        assert ingest(path=paths[0]).patients == ingest().patients
        assert all(scan.record.has_explicit_orientation for scan in list_all_scans(home))


def test_ancestor_manifest_ignores_bare_names(source_directory):
    for name in ("a.png", "other/a.png", "other/b.png", "ct.png"):
        build.write_image(source_directory / name)
    build.write_series(source_directory / "ct")
    (source_directory / "manifest.csv").write_text("file,patient\na.png,7\nb.png,8\nct,9")
    discovery, _, (note,) = discover_summary(source_directory / "other", source_directory / "ct.png")
    assert set(discovery.values()) == {(ManifestRow(), 0)}
    assert "not applied: row 3." in note


def test_ancestor_manifest_errors_affect_only_matched_scans(source_directory):
    for name in ("a.png", "b.png"):
        build.write_image(source_directory / name)
    (source_directory.parent / "manifest.csv").write_text("parcel,weight\n1,2")
    (source_directory / "manifest.csv").write_text("file,orientation\na.png,mirrored")
    assert "no header row" in discover_summary(source_directory / "b.png")[2][0]
    with pytest.raises(DentpipeError, match=r"row 2 .* orientation"):
        discover_summary(source_directory / "a.png")


def test_duplicate_ancestor_manifests_affect_only_matched_scans(source_directory):
    for name in ("a.png", "b.png"):
        build.write_image(source_directory / name)
    for name in ("manifest.csv", "manifest.xlsx"):
        (source_directory / name).write_text("file,patient\na.png,7")
    assert discover_summary(source_directory / "b.png")[0] == {"b": (ManifestRow(), 0)}
    with pytest.raises(DentpipeError, match="two manifests"):
        discover_summary(source_directory / "a.png")


def test_extra_cell_in_matching_ancestor_manifest_is_rejected(ingest, source_directory):
    build.write_image(source_directory / "a.png")
    (source_directory.parent / "manifest.csv").write_text(
        "file,name,patient\ndisk/a.png,Roe,7\nb.png,Doe, Jo,8"
    )
    with pytest.raises(DentpipeError, match="more cells in row 3"):
        ingest()


def test_oversized_ancestor_manifest_is_ignored(source_directory):
    build.write_image(source_directory / "a.png")
    with (source_directory.parent / "manifest.csv").open("w") as file:
        file.truncate(10**7 + 1)
    assert "over 10 MB" in discover_summary(source_directory)[2][0]


def test_hidden_scan_is_discovered_if_passed_explicitly(source_directory):
    paths = [build.write_image(source_directory / name) for name in ("a.png", "b.png", ".c.png")]
    (source_directory / ".cache").mkdir()
    assert list(discover_summary(*paths[:2])[0]) == ["a", "b"]
    assert list(discover_summary(*paths)[0]) == ["a", "b", ".c"]


@pytest.mark.parametrize("ids", [("00731", "731"), ("731", "00731"), ("0731", "00731"), ("00731", "0731")])
def test_ambiguous_leading_zeros_are_not_restored(ids, ingest, source_directory, home):
    build.write_image(source_directory / "a.png")
    for seed, patient in enumerate(ids):
        build.write_series(source_directory / f"ct{seed}", seed, PatientID=patient)
    (source_directory / "manifest.csv").write_text("file,patient\na.png,731\nct0,731\nct1,731")
    ingest()
    with IdentityStore(home) as identity_store:
        assert look_up_patients(identity_store, str(source_directory / "a.png"))[0].patient_id == "731"


def test_reingest_restores_leading_zeros_from_later_dicom(ingest, source_directory):
    build.write_image(source_directory / "may" / "a.png")
    build.write_series(source_directory / "june" / "ct", PatientID="00731")
    (source_directory / "manifest.csv").write_text("file,patient\nmay,731\njune,731")
    first_patients, dicom_patients, repeated_patients = (
        ingest(path=source_directory / month).patients for month in ("may", "june", "may")
    )
    assert first_patients != dicom_patients == repeated_patients


def test_leading_zeros_are_restored_from_dicom_header(ingest, source_directory, home):
    build.write_image(source_directory / "a.png")
    build.write_series(source_directory / "ct", PatientID="00731")
    (source_directory / "manifest.csv").write_text("file,patient\na.png,731\nct,731")
    patients = ingest().patients
    assert ingest().unchanged_count == 2
    shutil.rmtree(source_directory / "ct")
    with IdentityStore(home) as identity_store:
        assert ingest().patients == patients == identity_store.list_pseudonyms("00731")


def test_unflagged_utf8_zip_names_are_decoded(read_rows, source_directory, tmp_path):
    with zipfile.ZipFile(source_directory / "mac.zip", "w") as archive:
        archive.write(build.write_image(tmp_path / "b.png"), "Bo__hm.png")
    (source_directory / "mac.zip").write_bytes(
        (source_directory / "mac.zip").read_bytes().replace(b"Bo__hm", b"Bo\xcc\x88hm")
    )
    assert ManifestRow("7") in read_rows("file,patient\nmac.zip/Böhm.png,7").values()
