"""The store's current state as the sources of the dbt project, one JSON Lines file each."""

import json
from collections.abc import Iterator
from pathlib import Path

from dentpipe.pipeline.plan import SCORES_STEP, get_step_graph, get_step_results
from dentpipe.pipeline.reviews import get_label_map
from dentpipe.pipeline.status import ScanState, ScanStatus, StoreStatus
from dentpipe.quality.corrections import relabel_summary
from dentpipe.storage.champions import ModelVersion
from dentpipe.storage.evaluations import Row, read_evaluations, read_registry_cache
from dentpipe.storage.files import compute_fingerprint, list_entries, read_text
from dentpipe.storage.home import Home
from dentpipe.storage.scans import find_training_patients
from dentpipe.warehouse.quality_sources import build_quality_tables, get_quality_inputs


def compute_sources_fingerprint(home: Home, store: StoreStatus) -> str:
    """Return a hash that changes whenever the output of `write_sources` would."""
    return compute_fingerprint(
        [
            (_build_scan_row(status), [result.name for result in status.results.values() if result.is_done])
            for status in store.scans
        ],
        [record.to_dict() for record in store.quarantine],
        [model.to_dict() for model in store.models.values()],
        compute_fingerprint(read_registry_cache(home), list_entries(home.evaluations_directory)),
        get_quality_inputs(home, store),
    )


def write_sources(home: Home, store: StoreStatus, output_directory: Path) -> None:
    tables = {
        "scans": [_build_scan_row(status) for status in store.scans],
        "quarantine": [record.to_dict() for record in store.quarantine],
        "champions": [_build_champion_row(home, store, model) for model in store.models.values()],
        "other_scores": list(_iter_other_scores(home, store)),
        "evaluations": read_evaluations(home),
        **build_quality_tables(home, store),
        **read_registry_cache(home),
    }
    for name, rows in tables.items():
        (output_directory / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    for step in [node.name for node in get_step_graph().values() if node.table]:
        done_statuses = (
            status for status in store.scans if step in status.results and status.results[step].is_done
        )
        with (output_directory / f"{step}.jsonl").open("w", encoding="utf-8") as file:
            file.writelines(_serialize_result(status, step) + "\n" for status in done_statuses)


def _build_scan_row(status: ScanStatus) -> Row:
    error = status.error if status.state == ScanState.FAILED else None
    return status.scan.record.to_dict() | {
        "state": status.state,
        "error": error,
        "labels": status.scan.label_kinds,
    }


def _build_champion_row(home: Home, store: StoreStatus, model: ModelVersion) -> Row:
    training_hashes = model.read_training_hashes(home)
    patients = find_training_patients(home, (status.scan for status in store.scans), training_hashes)
    return model.to_dict() | {"training_scans": len(training_hashes), "seen_patients": sorted(patients)}


def _serialize_result(status: ScanStatus, step: str) -> str:
    """Return the summary as one line with the review's corrections. Scores stay those of the model."""
    result = status.results[step]
    if step == SCORES_STEP or not (label_map := get_label_map(status)):
        return read_text(result.summary_path)
    summary = result.read_summary()
    for tooth in summary.get("teeth", []):
        tooth["predicted_label"] = tooth["label"]
    return json.dumps(relabel_summary(summary, label_map))


def _iter_other_scores(home: Home, store: StoreStatus) -> Iterator[Row]:
    """Yield the stored scores of each non-champion version, for the current labels and other champions."""
    scans = [status.scan for status in store.scans]
    scored_scans = [status.scan for status in store.scans if SCORES_STEP in status.results]
    for row in read_registry_cache(home)["versions"]:
        name, champion = row["model"], store.models.get(row["model"])
        if not champion or champion.version == row["version"] or not row["weights"]:
            continue
        version = ModelVersion(name=name, version=row["version"], weights_hash=row["weights"])
        results = (
            get_step_results(scan, store.models | {name: version}).get(SCORES_STEP) for scan in scored_scans
        )
        done_results = [
            result for result in results if result and result.is_done and name in result.weights_hashes
        ]
        if not (done_results and version.get_directory(home).is_dir()):
            continue
        patients = find_training_patients(home, scans, version.read_training_hashes(home))
        for result in done_results:
            summary = result.read_summary()
            for table in ("scores", "matches"):
                summary[table] = [entry for entry in summary.get(table, []) if entry["model"] == name]
            yield summary | {"version": version.version, "seen": result.scan.record.patient in patients}
