"""`dentpipe train`, `evaluate`, `promote`, `rollback`, `models` and `prune`."""

import getpass
import math
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Exit, Option

from dentpipe.cli.output import AsJson, format_table, print_report, print_stderr
from dentpipe.formatting import pluralize
from dentpipe.lifecycle.gate import Gate, GateCheck, PromotionRejectedError
from dentpipe.storage.home import Home
from dentpipe.tasks.registry import get_task, get_tasks

_MODEL_HELP = f"One of: {', '.join(get_tasks())}."
_IMAGENET_MODELS = " or ".join(name for name, task in get_tasks().items() if task.accepts_imagenet)
_VERSION_COLUMNS = ("model", "version", "role", "origin", "parent", "gate", "weights", "registered_at")


def _validate_model(name: str | None) -> str | None:
    if name not in (None, *get_tasks()):
        raise BadParameter(f"{name!r} is not one of: {', '.join(get_tasks())}.")
    return name


def _require_positive(value: float | None) -> float | None:
    if value is not None and not 0 < value < math.inf:
        raise BadParameter(f"Expected a finite number above 0; got {value}.")
    return value


Model = Annotated[str, Argument(metavar="MODEL", callback=_validate_model, description=_MODEL_HELP)]
Cohorts = Annotated[
    list[str] | None,
    Option("--cohort", metavar="NAME", description="A labelled cohort; repeatable.  [default: all]"),
]
MinPatients = Annotated[int, Option(ge=2, description="Gate: the minimum number of held-out patients.")]
Margin = Annotated[float, Option(ge=0, le=1, description="Gate: the main metric's maximum decrease.")]
Slowdown = Annotated[float, Option(callback=_require_positive, description="Gate: maximum time ratio.")]
Reason = Annotated[str, Option(metavar="TEXT", description="For the history.", show_default=False)]
Author = Annotated[str | None, Option("--by", metavar="NAME", description="The author.  [default: login]")]


def train_challenger(
    model: Model,
    cohorts: Cohorts = None,
    minutes: Annotated[
        float | None,
        Option(callback=_require_positive, description="The time budget.  [default: 20; none with --steps]"),
    ] = None,
    steps: Annotated[int | None, Option(ge=1, description="Per network.  [default: by budget]")] = None,
    parent_version: Annotated[
        int | None, Option("--from", ge=1, metavar="VERSION", description="Fine-tune it, not the champion.")
    ] = None,
    scratch: Annotated[bool, Option("--scratch", description="Start from random weights.")] = False,
    imagenet: Annotated[
        Path | None, Option(exists=True, dir_okay=False, description="ResNet-18 weights, with --scratch.")
    ] = None,
    learning_rate: Annotated[
        float | None, Option(callback=_require_positive, description="The peak rate.")
    ] = None,
    seed: Annotated[int, Option(ge=0, le=2**31 - 1, description="Equal seeds give equal weights.")] = 0,
    cross_validate: Annotated[
        bool, Option("--cross-validate", description="Also train and score five folds, within the budget.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Train a challenger on labelled cohorts. After an interruption, the same command resumes."""
    if scratch and parent_version:
        raise BadParameter("Give --scratch or --from, not both.")
    if imagenet and not (scratch and get_task(model).accepts_imagenet):
        raise BadParameter(f"--imagenet is for `train {_IMAGENET_MODELS} --scratch`.")

    from dentpipe.defs.models.lifecycle import execute_lifecycle_job, train_jobs
    from dentpipe.lifecycle.model_card import format_metrics

    config: dict[str, Any] = {"minutes": minutes, "steps": steps, "cross_validate": cross_validate}
    config |= {"start": parent_version, "scratch": scratch, "imagenet": imagenet and str(imagenet.resolve())}
    config |= {"cohorts": cohorts or [], "learning_rate": learning_rate, "seed": seed}
    report = execute_lifecycle_job(Home.open(), train_jobs[model], **config)
    lines = [
        f"Trained {model} version {report['version']} in {report['seconds']:.0f} s, "
        f"with {pluralize(report['steps'], 'step')} for each network.",
        "Patients: {train} train, {validation} validation, {test} test.".format(**report["patients"]),
        *(f"Excluded {pluralize(count, 'scan')}. {reason}" for reason, count in report["left_out"].items()),
        *format_metrics(report),
    ]
    if report["resumed"]:
        lines.insert(0, "Resumed from the checkpoints of an interrupted run.")
    if skipped_count := report["skipped_steps"]:
        lines.append(f"Skipped {pluralize(skipped_count, 'step')} to meet the budget: not reproducible.")
    print_report(report, "\n".join([*lines, f"Next: dentpipe evaluate {model} {report['version']}"]), as_json)


def evaluate_version(
    model: Model,
    version: Annotated[int | None, Argument(ge=1, description="By default the challenger.")] = None,
    cohorts: Cohorts = None,
    min_patients: MinPatients = Gate.min_patients,
    margin: Margin = Gate.margin,
    max_slowdown: Slowdown = Gate.max_slowdown,
    as_json: AsJson = False,
) -> None:
    """Score a version and the champion on the same held-out patients."""
    from dentpipe.defs.models.lifecycle import evaluate_job, execute_lifecycle_job

    config = {"model": model, "version": version, **asdict(Gate(min_patients, margin, max_slowdown))}
    report = execute_lifecycle_job(Home.open(), evaluate_job, cohorts=cohorts, **config)
    verdict = _format_checks(f"The gate {'passes' if report['passed'] else 'rejects'} it.", report["checks"])
    if report["challenger"] == report["champion"]:
        verdict = "This version is the champion, so the gate does not apply."
    title = "{model} version {challenger} against the champion, version {champion}".format(**report)
    title += f", on {pluralize(report['scans'], 'scan')}"
    if report["seen_scans"]:
        title += f"\nScans excluded because a version trained on their patients: {report['seen_scans']}."
    table = format_table([_format_comparison(row) for row in report["comparisons"]])
    print_report(report, "\n\n".join([title, table, verdict]), as_json)
    _refresh_warehouse()


def promote_version(
    model: Model,
    version: Annotated[int, Argument(ge=1, description="The version to make champion.")],
    force: Annotated[bool, Option("--force", description="Ignore the gate. Needs --reason.")] = False,
    reason: Reason = "",
    author: Author = None,
    min_patients: MinPatients = Gate.min_patients,
    margin: Margin = Gate.margin,
    max_slowdown: Slowdown = Gate.max_slowdown,
    as_json: AsJson = False,
) -> None:
    """Make a version the champion. Its latest evaluation must pass the gate."""
    if force and not reason.strip():
        raise BadParameter("--force needs --reason TEXT.")

    from dentpipe.defs.models.lifecycle import execute_lifecycle_job, promote_job

    config = {"force": force, "reason": reason, "by": author or _get_username()}
    config |= asdict(Gate(min_patients, margin, max_slowdown))
    try:
        report = execute_lifecycle_job(Home.open(), promote_job, model=model, version=version, **config)
    except PromotionRejectedError as error:
        payload = {"model": model, "version": version, "promoted": False}
        print_report(payload | {"checks": [asdict(check) for check in error.checks]}, str(error), as_json)
        raise Exit(1) from None
    print_report({"promoted": True} | report, _format_champion_change(report), as_json)
    _refresh_warehouse()


def rollback_champion(
    model: Model, reason: Reason = "", author: Author = None, as_json: AsJson = False
) -> None:
    """Restore the previous champion, with its results."""
    from dentpipe.defs.models.lifecycle import execute_lifecycle_job, rollback_job

    author = author or _get_username()
    report = execute_lifecycle_job(Home.open(), rollback_job, model=model, reason=reason, by=author)
    print_report(report, _format_champion_change(report), as_json)
    _refresh_warehouse()


def list_models(
    model: Annotated[
        str | None, Argument(metavar="[MODEL]", callback=_validate_model, description=_MODEL_HELP)
    ] = None,
    as_json: AsJson = False,
) -> None:
    """List versions, gate results and the champion history."""
    from dentpipe.registry.sync import resolve_champions
    from dentpipe.storage.evaluations import read_evaluations, read_registry_cache

    home = Home.open()
    champions = {name: champion.version for name, champion in resolve_champions(home).items()}
    gate_results = {
        (row["model"], row["challenger"]): "passes" if row["passed"] else "refuses"
        for row in read_evaluations(home)
        if row["champion"] == champions.get(row["model"]) != row["challenger"]
    }
    tables = read_registry_cache(home).values()
    versions, history = ([row for row in rows if model in (None, row["model"])] for rows in tables)
    versions = [row | {"gate": gate_results.get((row["model"], row["version"]))} for row in versions]
    lines = [format_table([{key: row[key] for key in _VERSION_COLUMNS} for row in versions]), "", "History"]
    for change in sorted(history, key=lambda change: change["at"]):
        lines.append("  {at:.19}Z  {model}: {action}, to version {to_version}, by {by}".format(**change))
        lines += [f"      {change[key]}" for key in ("reason", "evidence") if change[key]]
    print_report({"versions": versions, "history": history}, "\n".join(lines), as_json)


def prune_home(
    dry_run: Annotated[bool, Option("--dry-run", description="Count, and delete nothing.")] = False,
    as_json: AsJson = False,
) -> None:
    """Delete results that are older than the previous champions'."""
    from dentpipe.defs.models.lifecycle import execute_lifecycle_job, prune_job

    report = execute_lifecycle_job(Home.open(), prune_job, dry_run=dry_run)
    results, runs = pluralize(report["results"], "result"), pluralize(report["checkpoints"], "abandoned run")
    text = f"{results} and the checkpoints of {runs}: {report['bytes'] / 1e6:.1f} MB."
    print_report(report, f"{'Would delete' if dry_run else 'Deleted'} {text}", as_json)


def _get_username() -> str:
    try:
        return getpass.getuser()
    except OSError:  # A container's user may have no name.
        raise BadParameter("The login name is unknown; give --by NAME.") from None


def _refresh_warehouse() -> None:
    from dentpipe.defs.reconcile import refresh_warehouse

    if not refresh_warehouse(Home.open()):
        print_stderr("The warehouse will be rebuilt after the stale results are recomputed.")


def _format_checks(title: str, checks: list[dict[str, Any]]) -> str:
    return "\n  ".join([title, *(str(GateCheck(**check)) for check in checks)])


def _format_champion_change(report: dict[str, Any]) -> str:
    title = "The champion of {model} is now version {to_version}, after version {from_version}"
    title += ", by force." if report["action"] == "force" else "."
    text = _format_checks(title.format(**report), report.get("checks", []))
    if not report["stale_patients"]:
        return f"{text}\nNo result is stale."
    patients_text = pluralize(report["stale_patients"], "patient has", "patients have")
    return f"{text}\n{patients_text} stale results; `dentpipe run` recomputes them."


def _format_comparison(row: dict[str, Any]) -> dict[str, object]:
    interval = "" if row["difference_low"] is None else " ({difference_low:+.3f}, {difference_high:+.3f})"
    return {
        "group": "overall" if row["dimension"] == "overall" else "{dimension}: {subgroup}".format(**row),
        "metric": row["metric"],
        "patients": row["patients"],
        "champion": f"{row['champion_mean']:.3f}",
        "challenger": f"{row['challenger_mean']:.3f}",
        "difference (95%)": ("{difference:+.3f}" + interval).format(**row),
        "Wilcoxon p": f"{row['p_value']:.2g}",
    }
