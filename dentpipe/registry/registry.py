"""Model versions and champion aliases in MLflow's model registry."""

import shutil
import tempfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from itertools import groupby
from pathlib import Path
from typing import Any

import mlflow
from mlflow.entities import ViewType
from mlflow.entities.model_registry import ModelVersion as MlflowVersion

from dentpipe import __version__
from dentpipe.errors import DentpipeError
from dentpipe.registry import location
from dentpipe.registry.history import PENDING_CHANGE_TAG, Action, ChampionChange, replay_history
from dentpipe.registry.runs import EXAMPLES_KEY, MlflowRun, translate_mlflow_errors
from dentpipe.resources import compute_weights_hash
from dentpipe.storage.champions import ModelSet, ModelVersion, read_champions, write_champions
from dentpipe.storage.evaluations import find_latest_evaluation, write_registry_cache
from dentpipe.storage.files import create_atomic_directory, read_json
from dentpipe.storage.home import Home
from dentpipe.tasks.registry import get_task, get_tasks

CHAMPION = "champion"
CHALLENGER = "challenger"
EXPERIMENT = "dentpipe"
BUNDLE = "bundle"
CARD_FILENAME = "card.md"
ALIAS_PENDING_TAG = "unannounced"
"""Marks a new version until it has the `challenger` alias."""
MAX_DESCRIPTION_LENGTH = 5000


class Registry:
    def __init__(self, home: Home) -> None:
        self.home = home
        with self.lock():
            if not location.get_remote_tracking_uri():
                location.relocate_artifact_uris(home)
                location.create_database(home)
            self.uri = location.get_tracking_uri(home)
            self.client = mlflow.MlflowClient(self.uri, self.uri)

    def sync_champions(self) -> ModelSet:
        """Register new pretrained models, and copy the champions and their history into the home.

        A task without a champion gets its default pretrained model. An existing champion is never replaced.
        """
        with self.lock():
            pretrained = {
                name: [self.register_version(path, {"origin": "starter"}) for path in task.pretrained]
                for name, task in get_tasks().items()
            }
            champions = {name: self._resolve_champion(versions[0]) for name, versions in pretrained.items()}
            if champions != read_champions(self.home):
                write_champions(self.home, champions)
            versions = [row for name in champions for row in self._build_version_rows(name)]
            changes = [change.to_dict() for name in champions for change in self.list_changes(name)]
            write_registry_cache(self.home, versions, changes)
        return champions

    def register_version(
        self, directory: Path, tags: Mapping[str, str], run: MlflowRun | None = None
    ) -> ModelVersion:
        """Return the version with the weights in `directory`, creating it as the challenger if needed."""
        name, weights_hash = read_json(directory / "config.json")["model"], compute_weights_hash(directory)
        with self.lock():
            matches = self._search_versions(name, f" and tags.weights = '{weights_hash}'")
            tags = {"weights": weights_hash, **tags}
            version = matches[0] if matches else self._create_version(name, directory, tags, run)
            if ALIAS_PENDING_TAG in version.tags:
                self.client.set_registered_model_alias(name, CHALLENGER, str(version.version))
                self.client.delete_model_version_tag(name, str(version.version), ALIAS_PENDING_TAG)
        return ModelVersion(name=name, version=int(version.version), weights_hash=weights_hash)

    def get_version(self, name: str, number: int) -> ModelVersion:
        """Return version `number`, after copying it into the home."""
        with self.lock():
            versions = {int(version.version): version for version in self._search_versions(name)}
            if number not in versions:
                raise DentpipeError(f"{name} has no version {number}. `dentpipe models` lists them.")
            return self._fetch_version(versions[number])

    def list_versions(self, name: str) -> list[ModelVersion]:
        """Return every version, oldest first, after copying it into the home."""
        with self.lock():
            return [self._fetch_version(version) for version in self._search_versions(name)]

    def get_aliases(self, name: str) -> dict[str, int]:
        with translate_mlflow_errors():
            aliases = self.client.get_registered_model(name).aliases
        return {alias: int(number) for alias, number in aliases.items()}

    def list_changes(self, name: str) -> list[ChampionChange]:
        with translate_mlflow_errors():
            return ChampionChange.parse_tags(self.client.get_registered_model(name).tags)

    def get_champion_history(self, name: str) -> list[int]:
        """Return the existing versions in `replay_history`. The last is the current champion."""
        with translate_mlflow_errors():
            known_versions = {int(version.version) for version in self._search_versions(name)}
        version_numbers = [
            number for number in replay_history(self.list_changes(name)) if number in known_versions
        ]
        return [number for number, _ in groupby(version_numbers)]

    def set_champion(self, version: ModelVersion, action: Action, **audit_fields: Any) -> ChampionChange:
        """Make `version` the champion. `audit_fields` are the other fields of its `ChampionChange`.

        MLflow has no transactions, so the change is written as pending. Setting the alias commits it.
        """
        with self.lock():
            history = self.list_changes(version.name)
            change = ChampionChange(
                model=version.name,
                number=history[-1].number + 1 if history else 1,
                action=action,
                from_version=history[-1].to_version if history else None,
                to_version=version.version,
                **audit_fields,
            )
            self.client.set_registered_model_tag(version.name, PENDING_CHANGE_TAG, change.model_dump_json())
            self.client.set_registered_model_alias(version.name, CHAMPION, str(version.version))
            self._commit_pending_change(change)
        return change

    def list_versions_trained_on(self, content_hashes: Collection[str]) -> list[ModelVersion]:
        """Return the versions that were trained on any of the scans, directly or through an ancestor."""
        versions = [version for name in get_tasks() for version in self.list_versions(name)]
        scan_hashes = set(content_hashes)
        return [version for version in versions if scan_hashes & set(version.read_training_hashes(self.home))]

    def start_run(self, name: str, tags: Mapping[str, str]) -> MlflowRun:
        with self.lock():
            run = self.client.create_run(self._ensure_experiment(), tags=dict(tags), run_name=name)
        return MlflowRun(self.client, run.info.run_id)

    def erase_examples(self, content_hashes: Collection[str]) -> None:
        """Delete the example images of the scans from every training run."""
        with self.lock():
            for scan in content_hashes:
                run_filter = f"tags.{EXAMPLES_KEY} like '%{scan}%'"
                for run in self.client.search_runs([self._ensure_experiment()], run_filter, ViewType.ALL):
                    MlflowRun(self.client, run.info.run_id).erase_examples(scan)

    @contextmanager
    def lock(self) -> Iterator[None]:
        with self.home.lock("registry"), translate_mlflow_errors():
            yield

    def _commit_pending_change(self, change: ChampionChange) -> None:
        """Append `change` to the history if its alias has been set; otherwise discard it."""
        aliases = self.get_aliases(change.model)
        if aliases.get(CHAMPION) == change.to_version:
            self.client.set_registered_model_tag(change.model, change.tag_key, change.model_dump_json())
            if aliases.get(CHALLENGER) == change.to_version:
                self.client.delete_registered_model_alias(change.model, CHALLENGER)
        self.client.delete_registered_model_tag(change.model, PENDING_CHANGE_TAG)

    def _resolve_champion(self, default: ModelVersion) -> ModelVersion:
        """Return the aliased version. Record a change made directly in MLflow; restore a deleted alias."""
        name = default.name
        if pending_json := self.client.get_registered_model(name).tags.get(PENDING_CHANGE_TAG):
            self._commit_pending_change(ChampionChange.model_validate_json(pending_json))
        history, alias_version = self.list_changes(name), self.get_aliases(name).get(CHAMPION)
        history_version = history[-1].to_version if history else None
        champion = self.get_version(
            name, alias_version or [default.version, *self.get_champion_history(name)][-1]
        )
        if history_version is None:
            self.set_champion(champion, Action.START, by="dentpipe")
        elif champion.version != history_version:
            evaluation = find_latest_evaluation(self.home, name, champion.version, history_version) or {}
            evidence = {"evaluation": evaluation.get("id"), "evidence": evaluation.get("summary")}
            reason = "Changed directly in MLflow, without the gate. MLflow does not record the author."
            self.set_champion(champion, Action.OUTSIDE, by="unknown", reason=reason, **evidence)
        elif alias_version is None:
            self.client.set_registered_model_alias(name, CHAMPION, str(champion.version))
        return champion

    def _build_version_rows(self, name: str) -> Iterator[dict[str, Any]]:
        aliases = self.get_aliases(name)
        roles = {aliases.get(CHALLENGER): CHALLENGER, aliases[CHAMPION]: CHAMPION}
        for version in self._search_versions(name):
            parent = version.tags.get("parent", "")
            yield {
                "model": name,
                "version": int(version.version),
                "role": roles.get(int(version.version)),
                "origin": version.tags.get("origin"),
                "parent": int(parent) if parent.isdecimal() else None,
                "weights": version.tags.get("weights"),
                "registered_at": datetime.fromtimestamp(version.creation_timestamp // 1000, UTC).isoformat(),
                "mlflow_run": version.run_id,
            }

    def _search_versions(self, name: str, filter_suffix: str = "") -> list[MlflowVersion]:
        return self.client.search_model_versions(
            f"name = '{name}'{filter_suffix}", order_by=["version_number"]
        )

    def _create_version(
        self, name: str, directory: Path, tags: dict[str, str], run: MlflowRun | None
    ) -> MlflowVersion:
        if run is None:
            with self.start_run(directory.name, tags).open() as new_run:
                return self._create_version(name, directory, tags, new_run)
        with tempfile.TemporaryDirectory() as temp_directory:
            bundle_path, model_path = Path(temp_directory) / BUNDLE, Path(temp_directory) / "model"
            _copy_files(directory, bundle_path)
            loader_module, requirements = "dentpipe.registry.pyfunc", [f"dentpipe=={__version__}"]
            mlflow.pyfunc.save_model(
                model_path, loader_module, data_path=bundle_path, pip_requirements=requirements
            )
            self.client.log_artifacts(run.id, str(model_path), "model")
        if not self.client.search_registered_models(f"name = '{name}'"):
            self.client.create_registered_model(name, description=get_task(name).description)
        card_path = directory / CARD_FILENAME
        description = card_path.read_text("utf-8")[:MAX_DESCRIPTION_LENGTH] if card_path.exists() else None
        source_uri = f"{self.client.get_run(run.id).info.artifact_uri}/model"
        tags = tags | {ALIAS_PENDING_TAG: "true"}
        return self.client.create_model_version(name, source_uri, run.id, tags, description=description)

    def _ensure_experiment(self) -> str:
        if experiment := self.client.get_experiment_by_name(EXPERIMENT):
            return experiment.experiment_id
        artifact_root = None if location.get_remote_tracking_uri() else location.get_artifact_root(self.home)
        return self.client.create_experiment(EXPERIMENT, artifact_root)

    def _fetch_version(self, version: MlflowVersion) -> ModelVersion:
        """Copy a version's files into the home, under their hash."""
        weights_hash = version.tags.get("weights")
        if not (weights_hash and self.home.get_model_directory(weights_hash).is_dir()):
            with tempfile.TemporaryDirectory() as temp_directory:
                weights_hash = self._download_version(version, Path(temp_directory))
            self.client.set_model_version_tag(version.name, version.version, "weights", weights_hash)
        return ModelVersion(name=version.name, version=int(version.version), weights_hash=weights_hash)

    def _download_version(self, version: MlflowVersion, temp_directory: Path) -> str:
        uri = self.client.get_model_version_download_uri(version.name, version.version)
        path = mlflow.artifacts.download_artifacts(uri, dst_path=str(temp_directory), tracking_uri=self.uri)
        bundle_path = Path(path) / "data" / BUNDLE
        if (read_json(bundle_path / "config.json") or {}).get("model") != version.name:
            raise DentpipeError(f"Version {version.version} of {version.name} has another task's files.")
        if version.tags.get("weights") not in (None, compute_weights_hash(bundle_path)):
            raise DentpipeError(f"The files of {version.name} version {version.version} have been changed.")
        return copy_model_files(self.home.models_directory, bundle_path)


def copy_model_files(parent: Path, directory: Path) -> str:
    """Copy the files in `directory` to `parent / <weights hash>`, and return the hash."""
    weights_hash = compute_weights_hash(directory)
    with create_atomic_directory(parent / weights_hash) as temp_directory:
        _copy_files(directory, temp_directory)
    return weights_hash


def _copy_files(source: Path, target: Path) -> None:
    """Permissions are not copied, so the umask applies."""
    target.mkdir(exist_ok=True)
    for path in source.iterdir():
        if path.is_file():
            shutil.copyfile(path, target / path.name)
