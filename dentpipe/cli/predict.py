"""`dentpipe predict`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit

from dentpipe.cli.output import AsJson, OutputDirectory, format_table, print_report, print_stderr
from dentpipe.errors import DentpipeError, UnusableScanError
from dentpipe.tasks.registry import get_tasks


def predict_scans(
    inputs: Annotated[
        list[Path], Argument(exists=True, metavar="INPUT...", description="Files, directories or zips.")
    ],
    output_directory: OutputDirectory,
    as_json: AsJson = False,
) -> None:
    """Detect teeth and caries in scans, with no home and no server."""
    from tqdm import tqdm

    from dentpipe.ingestion.discovery import discover_scans
    from dentpipe.prediction import Predictor

    predictor = Predictor()
    tables = [step.table.name for task in get_tasks().values() for step in task.steps if step.table]
    result_rows: list[dict[str, Any]] = []
    error_rows: list[dict[str, Any]] = []
    with discover_scans(inputs) as discovery:
        for reason, count in discovery.skipped.items():
            print_stderr(f"Skipped {count}: {reason}")
        if not discovery.sources:
            raise DentpipeError("No scans were found. Formats: DICOM, NIfTI, NRRD, MHA, PNG, JPEG, TIFF.")
        output_directory.mkdir(parents=True, exist_ok=True)
        for source in tqdm(discovery.sources, "Predicting", unit="scan", mininterval=1):
            scan_directory, row = output_directory / source.name, {"input": str(source.path)}
            try:
                is_oriented = source.has_explicit_orientation
                summary = predictor.predict(source.read_scan(), scan_directory, trust_orientation=is_oriented)
            except UnusableScanError as error:
                error_rows.append(row | {"reason": error.reason, "remedy": error.remediation})
            except Exception as error:  # The remaining scans are still processed.
                error_rows.append(row | {"reason": f"{type(error).__name__}: {error}.", "remedy": ""})
            else:
                row_counts = {table: len(summary[table]) if table in summary else None for table in tables}
                result_rows.append(
                    row | {"folder": str(scan_directory), "kind": summary["kind"]} | row_counts
                )
    report = {"predicted": result_rows, "refused": error_rows, "skipped": discovery.skipped}
    print_report(report, format_table(result_rows), as_json)
    for line in discovery.notes + ["Rejected {input}: {reason} {remedy}".format(**row) for row in error_rows]:
        print_stderr(line)
    if error_rows:
        raise Exit(1)
