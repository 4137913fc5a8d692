"""Parse manifests and match their rows to scans. Errors cite row numbers, since cells are identifying."""

import re
import unicodedata
from bisect import bisect_left
from collections.abc import Collection, Iterator
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from dentpipe.errors import DentpipeError
from dentpipe.imaging.formats import strip_extension
from dentpipe.imaging.orientation import HEADER_ORIENTATION, is_axis_code
from dentpipe.imaging.raster import is_xray_orientation
from dentpipe.ingestion.dates import infer_day_first, parse_date
from dentpipe.ingestion.files import SourceFile
from dentpipe.ingestion.tables import INVISIBLE_CHARACTERS, read_table

if TYPE_CHECKING:
    from dentpipe.ingestion.source import ScanSource

MANIFEST_NAMES = ("manifest.csv", "manifest.xlsx")
_MAX_ANCESTOR_MANIFEST_MB = 10  # An ancestor's manifest may be unrelated, and is read on every run.
_SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "val"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_COLUMN_ALIASES = {
    **dict.fromkeys(("file name", "filename", "file path", "path"), "file"),
    **dict.fromkeys(("patient id", "patientid"), "patient"),
    **dict.fromkeys(("study date", "studydate", "scan date"), "date"),
}
_NULL_VALUES = {"n/a", "#n/a", "na", "null", "none", "nan", "-"}
_SPREADSHEET_ERROR = re.compile(r"#\D+|#DIV/0!|Err:\d+")
_PLACEHOLDER = re.compile(
    r"(no|not?available|none|null|nil|nan?|unknown|unk|anon|de(id|identified)|removed"
    r"|an[oóô]n[iy]m(ous|i[sz]ed|e|o|is[eé]|isiert|izado|izzato)?"
    r"|redacted|default|dummy|test|temp|empty|missing|xxx+|0{2,}|)(patient|pat)?(id|name)?(removed|unknown)?"
)
_EXACT, _WITHOUT_EXTENSION, _BY_NAME, _DIRECTORY = range(4)  # Match ranks; lower is more specific.
_INEXACT_RANKS = (_WITHOUT_EXTENSION, _BY_NAME)


class ManifestRow(NamedTuple):
    """Part of a source's stored signature, so the field order must not change."""

    patient: str | None = None
    site: str | None = None
    date: str | None = None
    split: str | None = None
    orientation: str | None = None


type _RowsByFile = dict[str, tuple[int, ManifestRow]]  # The row number and values of each `file` cell.
type _Matches = list[tuple[int, int]]  # The rank and index of each source that a cell matches.


def is_placeholder(patient_id: str) -> bool:
    """Return whether `patient_id` is a constant that exporters assign to all patients. ANON48576 is not."""
    return bool(_PLACEHOLDER.fullmatch(re.sub(r"[\W_]", "", patient_id).lower()))


def filter_sources_under(path: str, sources: list[ScanSource]) -> list[ScanSource]:
    """Return the `sources`, which must be sorted by path, that are at `path` or below it."""
    bounds = (path, f"{path}\0", f"{path}/", f"{path}0")  # "0" is the character after "/".
    indices = [bisect_left(sources, bound, key=attrgetter("path")) for bound in bounds]
    return sources[indices[0] : indices[1]] + sources[indices[2] : indices[3]]


def apply_manifests(
    manifests: list[SourceFile], ancestors: list[SourceFile], sources: list[ScanSource]
) -> list[str]:
    """Apply the `manifests` under the path and those in its `ancestors`, innermost last. Return notes."""
    external_manifests, directories, notes = set(ancestors).difference(manifests), set(), []
    for file in sorted({*manifests, *ancestors}, key=lambda file: (len(file.directory), file.path)):
        candidates = filter_sources_under(file.directory, sources)
        if file.is_recently_modified:
            for source in candidates:
                source.is_pending = True
            continue
        if file in external_manifests:  # Its errors are fatal only if it matches one of the sources.
            matches, match_notes = _match_ancestor_manifest(file, candidates)
            notes += match_notes
            if not any(matches.values()):
                continue
            matched_count = _assign_rows(_read_rows(file), matches, candidates)
            notes.append(f"Scans matched by a manifest above the path: {matched_count}.")
        if file.directory in directories:
            raise DentpipeError("A directory has two manifests. Keep manifest.csv or manifest.xlsx.")
        directories.add(file.directory)
        if file not in external_manifests:
            notes += apply_manifest(file, file.directory, candidates)
    return notes


def apply_manifest(file: SourceFile, directory: str, sources: list[ScanSource]) -> list[str]:
    """Set the `row` of the `sources` under `directory` from the manifest `file`. Return notes."""
    rows = _read_rows(file)
    matches = _match_cells(rows, directory, sources)
    matched_count, notes = _assign_rows(rows, matches, sources), []
    if unmatched_rows := [number for cell, (number, _) in rows.items() if not matches[cell]]:
        notes.append(f"Manifest rows that match no scan: {_format_row_numbers(unmatched_rows)}.")
    if matched_count < len(sources):
        notes.append(f"Scans without a manifest row: {len(sources) - matched_count}.")
    if rows and not any(any(row) for _, row in rows.values()):
        notes.append(f"The manifest has no values in the columns {', '.join(ManifestRow._fields)}.")
    return notes


def _read_rows(file: SourceFile) -> _RowsByFile:
    table = read_table(file.get_local_path(), ["file"], "The manifest", _COLUMN_ALIASES)
    day_first = infer_day_first(cells.get("date", "") for _, cells in table)
    rows: _RowsByFile = {}
    splits: dict[tuple[str | None, str], tuple[int, str]] = {}
    for number, cells in table:
        try:
            row = _parse_row(cells, day_first)
        except ValueError as error:
            raise DentpipeError(f"In row {number} of the manifest, {error}") from None
        first_number, first_row = rows.setdefault(_normalize_path(cells["file"]), (number, row))
        if first_row != row:
            raise DentpipeError(f"Manifest rows {first_number} and {number} conflict for one file.")
        if row.patient and row.split and not is_placeholder(row.patient):
            first_number, split = splits.setdefault((row.site, row.patient), (number, row.split))
            if split != row.split:
                raise DentpipeError(f"Manifest rows {first_number} and {number} give a patient two splits.")
    return rows


def _match_ancestor_manifest(
    file: SourceFile, sources: list[ScanSource]
) -> tuple[dict[str, _Matches], list[str]]:
    """Return matches and notes. Bare names are ignored: they could refer to files outside the listing."""
    title = "A manifest above the path"
    try:
        if file.size > _MAX_ANCESTOR_MANIFEST_MB * 10**6:
            raise DentpipeError(f"{title} is over {_MAX_ANCESTOR_MANIFEST_MB} MB.")
        table = read_table(file.get_local_path(), ["file"], title, _COLUMN_ALIASES, strict=False)
    except DentpipeError as error:
        return {}, [f"{error} It was not applied."]
    row_numbers = {_normalize_path(cells["file"]): number for number, cells in table if "file" in cells}
    matches, bare_rows = _match_cells(row_numbers, file.directory, sources), []
    for cell, cell_matches in matches.items():
        rank = cell_matches[0][0] if cell_matches else _EXACT
        if rank in _INEXACT_RANKS and Path(file.directory, cell).exists():  # The cell refers to that file.
            cell_matches.clear()
        elif rank == _BY_NAME:
            cell_matches.clear()
            bare_rows.append(row_numbers[cell])
    note = f"{title} has bare file names, which were not applied: {_format_row_numbers(bare_rows)}."
    return matches, [f"{note} Use paths, or pass the manifest's directory."] if bare_rows else []


def _match_cells(cells: Collection[str], directory: str, sources: list[ScanSource]) -> dict[str, _Matches]:
    candidates: dict[str, _Matches] = {cell.casefold(): [] for cell in cells}
    for index, source in enumerate(sources):
        for rank, variant in _iter_path_variants(source, directory):
            if (matches := candidates.get(variant.casefold())) is not None:
                matches.append((rank, index))
    return {cell: _select_best_matches(cell, candidates[cell.casefold()], sources) for cell in cells}


def _assign_rows(rows: _RowsByFile, matches: dict[str, _Matches], sources: list[ScanSource]) -> int:
    """Take each value from the most specific row that has it. Return the number of matched sources."""
    assignments: dict[tuple[int, int], tuple[int, ManifestRow]] = {}
    for cell, (number, row) in rows.items():
        if len({sources[index].path for rank, index in matches[cell] if rank in _INEXACT_RANKS}) > 1:
            raise DentpipeError(f"Row {number} of the manifest matches several files. Use the full path.")
        for match in matches[cell]:
            first_number, first_row = assignments.setdefault(match, (number, row))
            if first_row != row:
                raise DentpipeError(f"Manifest rows {first_number} and {number} conflict for one scan.")
    for (_, index), (_, row) in sorted(assignments.items(), reverse=True):
        source = sources[index]
        source.row = ManifestRow(
            *(new_value or old_value for new_value, old_value in zip(row, source.row, strict=True))
        )
    return len({index for _, index in assignments})


def _format_row_numbers(numbers: list[int]) -> str:
    return ", ".join(f"row {number}" for number in numbers[:20]) + " ..." * (len(numbers) > 20)


def _iter_path_variants(source: ScanSource, directory: str) -> Iterator[tuple[int, str]]:
    """Yield the rank and text of each `file` cell that would match `source`."""
    path = _normalize_path(source.path[len(directory) :]) or "."
    yield _EXACT, path
    yield _EXACT, _normalize_path(source.path)
    if source.series_key:
        yield from ((_EXACT, _normalize_path(file.path[len(directory) :])) for file in source.files)
    path_parts = path.split("/")
    yield _WITHOUT_EXTENSION, strip_extension(path)
    name = _normalize_path(source.path.rpartition("/")[2]) if path == "." else path_parts[-1]
    yield _BY_NAME, name
    yield _BY_NAME, strip_extension(name)
    yield _WITHOUT_EXTENSION, f"{directory.rpartition('/')[2]}/{path}"
    for level in range(1, len(path_parts)):
        yield _DIRECTORY + level, "/".join(path_parts[:-level])


def _select_best_matches(cell: str, matches: _Matches, sources: list[ScanSource]) -> _Matches:
    """A directory matches every scan in it. Letter case matters only if it distinguishes scans."""
    matches = [match for match in matches if cell in _normalize_path(sources[match[1]].path)] or matches
    directory_matches = [match for match in matches if match[0] > _DIRECTORY]
    best_rank = _EXACT if directory_matches else min((rank for rank, _ in matches), default=_EXACT)
    return [match for match in matches if match[0] == best_rank] + directory_matches


def _normalize_path(path: str) -> str:
    path_parts = (
        unicodedata.normalize("NFC", path).translate(INVISIBLE_CHARACTERS).replace("\\", "/").split("/")
    )
    return "/".join(part for part in path_parts if part not in ("", ".")) or ("." if path else "")


def _parse_row(cells: dict[str, str], day_first: bool | None) -> ManifestRow:
    if "file" not in cells:
        raise ValueError("the file column is empty. Fill it, or delete the row.")
    patient, site, date, split, orientation = (
        None if cells.get(name, "-").lower() in _NULL_VALUES else cells[name] for name in ManifestRow._fields
    )
    if patient and re.fullmatch(r"\d([.,]\d+)?E\+\d+", patient, re.IGNORECASE):
        raise ValueError("a spreadsheet has rounded the patient id to a number. Format the column as text.")
    if any(_SPREADSHEET_ERROR.fullmatch(cell or "") for cell in (patient, site)):
        raise ValueError("the patient or site is a spreadsheet error value. Fix its formula.")
    if patient and (
        escape_match := re.fullmatch(r"""="(.*)"|'(\d+)|(\d+)\.0""", patient)
    ):  # pandas writes 731.0
        patient = escape_match[1] or escape_match[2] or escape_match[3]
    try:
        date = date and parse_date(date, day_first).isoformat()
    except ValueError as error:
        raise ValueError(f"the date {error}. Use YYYY-MM-DD.") from None
    if split and split.lower() not in _SPLITS:
        raise ValueError("the split must be train, validation or test.")
    orientation_code = orientation and re.sub(r"[\W_]", "", orientation).upper()
    if orientation_code and not (
        orientation_code == HEADER_ORIENTATION
        or is_axis_code(orientation_code)
        or is_xray_orientation(orientation_code)
    ):
        raise ValueError("the orientation must be a code such as LPS (volume) or LF (X-ray), or `header`.")
    return ManifestRow(patient, site, date, split and _SPLITS[split.lower()], orientation_code or None)
