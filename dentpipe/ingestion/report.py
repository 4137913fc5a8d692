"""The outcome of an ingestion."""

from collections.abc import Callable

from pydantic import BaseModel, Field

type ProgressCallback = Callable[[int, int], None]


class IngestReport(BaseModel, serialize_by_alias=True):
    """Counts are of scans. Paths are included only with `reidentify`. Aliases are the JSON output keys."""

    dry_run: bool = False
    ingested_count: int = Field(default=0, serialization_alias="taken")
    unchanged_count: int = Field(default=0, serialization_alias="unchanged")
    duplicate_count: int = Field(default=0, serialization_alias="duplicates")
    labelled_count: int = Field(default=0, serialization_alias="labelled")
    """Scans whose labels are new or changed."""
    pending_count: int = Field(default=0, serialization_alias="waiting")
    erased_count: int = Field(default=0, serialization_alias="forgotten")
    quarantined_count: int = Field(default=0, serialization_alias="quarantined")
    failed_study_count: int = Field(default=0, serialization_alias="failed")
    skipped: dict[str, int] = Field(default_factory=dict)
    skipped_files: dict[str, str] = Field(default_factory=dict)
    problems: list[dict[str, str]] = Field(default_factory=list)
    """The `id`, `subject`, `reason` and `remedy` of each quarantined source."""
    notes: list[str] = Field(default_factory=list)
    patients: list[str] = Field(default_factory=list)
    planned: list[dict[str, str]] = Field(default_factory=list)

    def merge(self, other: IngestReport) -> None:
        for name, value in other:
            if name == "skipped":
                self.skipped |= {reason: self.skipped.get(reason, 0) + value[reason] for reason in value}
            elif name not in ("dry_run", "skipped_files"):
                setattr(self, name, getattr(self, name) + value)
        self.patients = sorted(set(self.patients))

    def __str__(self) -> str:
        counts = {
            "unchanged": self.unchanged_count,
            "duplicate": self.duplicate_count,
            "with new labels": self.labelled_count,
            "still being copied": self.pending_count,
            "of erased patients": self.erased_count,
            "quarantined": self.quarantined_count,
        }
        summary_parts = [f"{self.ingested_count} {'would be ' * self.dry_run}ingested"]
        summary_parts += [f"{count} {title}" for title, count in counts.items() if count]
        lines = [
            *("  ".join(planned_scan.values()) for planned_scan in self.planned),
            f"Scans: {', '.join(summary_parts)}.",
        ]
        lines += [f"Skipped {count}: {reason}." for reason, count in sorted(self.skipped.items())]
        lines += [f"Skipped {path}: {reason}." for path, reason in self.skipped_files.items()]
        if self.dry_run:
            for problem in self.problems:
                prefix = f"Would quarantine {problem['subject']} {problem.get('path', '')}".strip()
                lines.append(f"{prefix}: {problem['reason']} {problem['remedy']}")
            has_paths = any("path" in entry for entry in self.planned + self.problems)
            lines.append("Nothing was written." + ("" if has_paths else " Add --reidentify to see paths."))
        return "\n".join(lines + self.notes)
