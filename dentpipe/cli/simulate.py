"""`dentpipe simulate`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from dentpipe.cli.output import AsJson, print_report
from dentpipe.formatting import pluralize


def simulate_cohort(
    output_directory: Annotated[Path, Argument(file_okay=False, metavar="DIR", description="New or empty.")],
    patients: Annotated[int, Option(ge=1, description="Each gets a CBCT and a panoramic X-ray.")] = 3,
    labelled: Annotated[
        int | None, Option(ge=0, description="The number of patients with labels.  [default: all]")
    ] = None,
    scanner: Annotated[int, Option(ge=0, description="The seed of the scanner's parameters.")] = 0,
    seed: Annotated[int, Option(ge=0, description="The seed of the patients.")] = 0,
    anatomy: Annotated[
        Path | None, Option(exists=True, description="FDI label volumes to take tooth shapes from.")
    ] = None,
    toothfairy2: Annotated[
        bool, Option("--toothfairy2", description="CBCT only, in the layout of that dataset.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Write a synthetic cohort with exact labels."""
    from dentpipe.synthetic_cohort import simulate_patients, write_cohort, write_toothfairy2

    labelled = patients if labelled is None else min(labelled, patients)
    simulated_patients = simulate_patients(patients, scanner, seed, anatomy)
    if toothfairy2:
        write_toothfairy2(output_directory, simulated_patients, labelled_count=labelled)
    else:
        write_cohort(output_directory, simulated_patients, labelled_count=labelled, scanner=scanner)
    text = f"Wrote {pluralize(patients, 'simulated patient')} to {output_directory}, {labelled} with labels."
    print_report({"folder": str(output_directory), "patients": patients, "labelled": labelled}, text, as_json)
