"""`dentpipe pull`, `export`, `lookup` and `forget`."""

import os
from dataclasses import asdict
from typing import Annotated

from typer import Argument, BadParameter, Exit, Option

from dentpipe.cli.output import AsJson, CohortFilter, OutputDirectory, Site, open_progress_bar, print_report
from dentpipe.errors import DentpipeError
from dentpipe.export.formats import ExportFormat
from dentpipe.formatting import pluralize
from dentpipe.storage.home import Home


def pull_from_pacs(
    url: Annotated[str, Argument(description="The DICOMweb root URL.")],
    cohort: Annotated[str, Option(metavar="NAME", description="The cohort to ingest into.")],
    site: Site = None,
    filters: Annotated[
        list[str] | None,
        Option("--filter", metavar="KEYWORD=VALUE", description="Such as StudyDate=20240101-; repeatable."),
    ] = None,
    token: Annotated[
        str | None, Option(envvar="DENTPIPE_PACS_TOKEN", description="A bearer token; best set by variable.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Ingest new studies from a PACS. `run`, or a running `up`, then processes them."""
    if not all("=" in text for text in filters or []):
        raise BadParameter("Write --filter KEYWORD=VALUE.")

    from dentpipe.ingestion.pull import DicomWebServer, pull_studies

    server, query_params = DicomWebServer(url, token), dict(text.split("=", 1) for text in filters or [])
    with open_progress_bar("Pulling", "study") as progress:
        report = pull_studies(Home.open(), server, cohort, site=site, filters=query_params, progress=progress)
    lines = [str(report), *("{id}: {reason} {remedy}".format(**problem) for problem in report.problems)]
    if report.ingested_count:
        lines.append("`dentpipe run` processes them.")
    print_report(report.model_dump(), "\n".join(lines), as_json)
    if report.failed_study_count:
        raise Exit(1)


def export_results(
    output_directory: OutputDirectory,
    cohort: CohortFilter = None,
    patients: Annotated[
        list[str] | None, Option("--patient", metavar="ID", description="Only this patient; repeatable.")
    ] = None,
    formats: Annotated[
        list[ExportFormat] | None,
        Option("--format", case_sensitive=False, description="Only this format; repeatable."),
    ] = None,
    images: Annotated[
        bool, Option("--images", description="Add the images that each SEG refers to, dentition only.")
    ] = False,
    reidentify: Annotated[
        bool, Option("--reidentify", description="Restore the original identifiers, for the source PACS.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Write results as DICOM SEG, NIfTI, PNG, STL and CSV."""
    from dentpipe.export.cohort import CohortExporter
    from dentpipe.ingestion.identity_store import IdentityStore
    from dentpipe.ingestion.lookup import look_up_patients
    from dentpipe.storage.scans import list_all_scans, list_patient_scans

    home = _open_existing_home()
    with IdentityStore(home) as identity_store:
        matches = [match for name in patients or [] for match in look_up_patients(identity_store, name)]
    patient_ids = {match.pseudonym: match.patient_id for match in matches if match.pseudonym}
    scans = [scan for pseudonym in sorted(patient_ids) for scan in list_patient_scans(home, pseudonym)]
    scans = scans if patients else list_all_scans(home)
    scans = [scan for scan in scans if cohort in (None, scan.record.cohort)]
    if not scans:
        raise DentpipeError("There are no such scans. `dentpipe status` lists the cohorts.")
    selected_ids = [patient_ids.get(pseudonym) for pseudonym in {scan.record.patient for scan in scans}]
    if any(selected_ids.count(name) > 1 for name in patients or []):
        raise DentpipeError("Several hospitals use that id. Add --cohort, or give a pseudonym.")
    exporter = CohortExporter(home, output_directory, formats or tuple(ExportFormat), images, reidentify)
    with open_progress_bar("Exporting", "scan") as progress:
        report = exporter.export_scans(scans, progress)
    text = f"Exported {pluralize(report.exported_count, 'scan')} to {output_directory}."
    if report.without_results:
        text += f" Skipped {len(report.without_results)} without current results; see `dentpipe status`."
    print_report(report.model_dump(), text, as_json)
    if not report.exported_count:
        raise Exit(1)


def look_up_id(
    identifier: Annotated[
        str,
        Argument(metavar="ID", description="A pseudonym, hospital id, scan, quarantine id or source path."),
    ],
    as_json: AsJson = False,
) -> None:
    """Map a pseudonym to the hospital's id and files, and back."""
    from dentpipe.ingestion.identity_store import IdentityStore
    from dentpipe.ingestion.lookup import look_up_patients

    with IdentityStore(_open_existing_home()) as identity_store:
        matches = look_up_patients(identity_store, identifier)
    lines = []
    for match in matches:
        fields = {"Pseudonym": match.pseudonym, "Site": match.site, "Patient id": match.patient_id}
        lines += [f"{title}: {value}" for title, value in fields.items() if value]
        for title, sources in (("Scan", match.scans), ("Quarantined", match.quarantined)):
            lines += [f"{title} {key}: {path}" for key, paths in sources.items() for path in paths]
        lines.append("")
    text = os.fsencode("\n".join(lines[:-1])).decode(errors="backslashreplace")
    print_report({"matches": [asdict(match) for match in matches]}, text, as_json)


def forget_patient(
    identifier: Annotated[str, Argument(metavar="ID", description="A pseudonym or hospital id.")],
    site: Annotated[str | None, Option(metavar="NAME", description="The hospital of ID.")] = None,
    as_json: AsJson = False,
) -> None:
    """Erase a patient permanently. They will not be ingested again."""
    from dentpipe.ingestion.cohort import open_writer
    from dentpipe.ingestion.erasure import add_patient_tombstones, resolve_pseudonym

    home = _open_existing_home()
    with open_writer(home) as (writer, _):
        patient = resolve_pseudonym(writer.identities, identifier, site)

        from dentpipe.defs.erasure import erase_patient
        from dentpipe.lifecycle.erasure import erase_from_models

        scan_hashes = add_patient_tombstones(writer, patient)
        versions = erase_from_models(home, patient, scan_hashes)
        erase_patient(home, patient, list(map(writer.identities.compute_scan_pseudonym, scan_hashes)))
        writer.identities.erase_patient(patient)
    models = [{"name": version.name, "version": version.version} for version in versions]
    model_names = ", ".join("{name} version {version}".format(**model) for model in models) or "none"
    scans_text = pluralize(len(scan_hashes), "scan")
    summary = f"Erased {patient} with {scans_text}" if scan_hashes else f"{patient} had no scans here"
    text = (
        f"{summary}, and will not be ingested again.\nModel versions that trained on them: {model_names}.\n"
        "Source files, backups and earlier exports are not modified."
    )
    print_report({"patient": patient, "scans": len(scan_hashes), "trained_on_them": models}, text, as_json)


def _open_existing_home() -> Home:
    if not Home.locate().exists():
        raise DentpipeError("Nothing has been ingested yet. Start with: dentpipe run PATH --cohort NAME")
    return Home.open()
