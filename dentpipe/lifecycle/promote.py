"""Changing a champion: promotion through the gate, and rollback."""

from contextlib import suppress
from dataclasses import asdict
from typing import Any

from dentpipe.errors import DentpipeError
from dentpipe.lifecycle.evaluate import EvaluationSetup
from dentpipe.lifecycle.gate import Evaluation, Gate, GateCheck, PromotionRejectedError
from dentpipe.pipeline.pretrained import list_pretrained_updates
from dentpipe.pipeline.status import ScanState, load_store_status
from dentpipe.registry.history import Action, ChampionChange
from dentpipe.registry.registry import Registry
from dentpipe.storage.champions import ModelSet, ModelVersion
from dentpipe.storage.evaluations import find_latest_evaluation
from dentpipe.storage.home import Home
from dentpipe.storage.scans import list_all_scans
from dentpipe.tasks.registry import get_task

MAX_AUDIT_TEXT_LENGTH = 1000
UNLABELLED_EVIDENCE = "the package's pretrained default; this home has no labels to evaluate it on."


def promote_model(
    home: Home, name: str, version: int, gate: Gate, *, by: str, reason: str = "", force: bool = False
) -> dict[str, Any]:
    """Make `version` the champion. Without `force`, raise `PromotionRejectedError` if the gate fails."""
    if force and not reason.strip():
        raise DentpipeError("A forced promotion needs a reason.")
    registry = Registry(home)
    with registry.lock():
        champions = registry.sync_champions()
        challenger = registry.get_version(name, version)
        if challenger == champions[name]:
            raise DentpipeError(f"{name} version {version} is the champion already.")
        checks, evidence = _run_gate(home, champions, challenger, gate)
        has_passed = all(check.passed for check in checks)
        if not (has_passed or force):
            raise PromotionRejectedError(f"The gate rejects {name} version {version}.", checks)
        action = Action.PROMOTE if has_passed else Action.FORCE
        change = registry.set_champion(challenger, action, **_build_audit_fields(by, reason), **evidence)
    return _build_report(registry, change) | {"checks": [asdict(check) for check in checks]}


def rollback_model(home: Home, name: str, *, by: str, reason: str = "") -> dict[str, Any]:
    """Restore the previous champion. Each further rollback goes back one more."""
    registry = Registry(home)
    with registry.lock():
        registry.sync_champions()
        *earlier_versions, champion = registry.get_champion_history(name)
        if not earlier_versions:
            raise DentpipeError(f"There was no champion of {name} before version {champion}.")
        previous_version = registry.get_version(name, earlier_versions[-1])
        change = registry.set_champion(previous_version, Action.ROLLBACK, **_build_audit_fields(by, reason))
    return _build_report(registry, change)


def _run_gate(
    home: Home, champions: ModelSet, challenger: ModelVersion, gate: Gate
) -> tuple[list[GateCheck], dict[str, str]]:
    """Return the checks of the latest evaluation against the champion and the history's evidence."""
    name, version, champion = challenger.name, challenger.version, champions[challenger.name].version
    failure_reason = f"it has not been evaluated against the champion, version {champion}."
    if record := find_latest_evaluation(home, name, version, champion):
        evaluation = Evaluation.from_stored(record)
        failure_reason = "the held-out scans, their labels or another model changed since it was evaluated."
        with suppress(DentpipeError):  # Its cohort has been erased.
            setup = EvaluationSetup.create(home, champions, challenger, evaluation.cohorts)
            if setup.compute_fingerprint() == evaluation.input_fingerprint:
                evidence = {"evaluation": evaluation.id, "evidence": gate.format_summary(evaluation)}
                return gate.run_checks(evaluation), evidence
    update_versions = {update.model: update.version for update in list_pretrained_updates(home)}
    label_kinds = [kind for scan in list_all_scans(home) for kind in scan.label_kinds]
    if update_versions.get(name) == version and not get_task(name).accepts_labels(label_kinds):
        check = GateCheck("evidence", True, UNLABELLED_EVIDENCE)
        return [check], {"evidence": check.detail.capitalize()}
    return [GateCheck("evidence", False, f"{failure_reason} Run `dentpipe evaluate {name} {version}`.")], {}


def _build_audit_fields(by: str, reason: str) -> dict[str, Any]:
    if not by.strip():
        raise DentpipeError("`by` must name the author of the change.")
    if len(by) + len(reason) > MAX_AUDIT_TEXT_LENGTH:
        raise DentpipeError(f"`by` and `reason` are limited to {MAX_AUDIT_TEXT_LENGTH} characters in total.")
    return {"by": by.strip(), "reason": reason.strip() or None}


def _build_report(registry: Registry, change: ChampionChange) -> dict[str, Any]:
    stale_patients = load_store_status(registry.home, registry.sync_champions()).get_patients(ScanState.STALE)
    return change.to_dict() | {"stale_patients": len(stale_patients)}
