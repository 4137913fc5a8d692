"""`dentpipe checks` and `report`."""

from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from dentpipe.cli.output import AsJson, CohortFilter, print_report
from dentpipe.storage.files import create_atomic_file
from dentpipe.storage.home import Home

MAX_LISTED_PROBLEMS = 10


def show_checks(as_json: AsJson = False) -> None:
    """Show the cohort checks. The exit code is 1 if any fails."""
    from dentpipe.monitoring.cohort import CHECKS, list_open_problems

    report: dict[str, list[dict[str, object]]] = {}
    all_problems, lines = list_open_problems(Home.locate()), []
    for name, check in CHECKS.items():
        problems = [problem for problem in all_problems if problem.check == name]
        report[name] = [problem.to_dict() for problem in problems]
        summary = f"{len(problems)} open. {check.remediation}" if problems else "passed"
        lines.append(f"{check.title}: {summary}")
        for problem in problems[:MAX_LISTED_PROBLEMS]:
            patient_suffix = f", {problem.patients[0]}" if len(problem.patients) == 1 else ""
            lines.append(f"  {problem.where}{patient_suffix}: {problem.message}")
    print_report(report, "\n".join(lines), as_json)
    if all_problems:
        raise Exit(1)


def write_report(
    path: Annotated[Path, Option("--out", dir_okay=False, metavar="FILE", description="The HTML file.")],
    cohort: CohortFilter = None,
    as_json: AsJson = False,
) -> None:
    """Write the dashboard's figures as one self-contained HTML file."""
    from dentpipe.dashboard.render import render_report

    html = render_report(Home.locate(), {"cohort": cohort or ""})
    with create_atomic_file(path) as temp_path:
        temp_path.write_text(html, "utf-8")
    print_report({"report": str(path)}, f"Wrote {path}", as_json)
