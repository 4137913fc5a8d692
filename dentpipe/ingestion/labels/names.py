"""Class names from nnU-Net, YOLO and 3D Slicer files, and label kinds from the task specs."""

import json
import re
from functools import lru_cache
from pathlib import Path

from dentpipe.imaging.formats import wrap_parse_errors
from dentpipe.imaging.labels import BUILT_IN_LABEL_KINDS
from dentpipe.imaging.volume_files import read_header_fields
from dentpipe.ingestion.files import SourceFile
from dentpipe.ingestion.tables import read_text_detecting_encoding
from dentpipe.tasks.registry import get_tasks


def get_task_mask_kinds() -> dict[str, str]:
    """Return the label kinds that are imported from a directory of their name, by lower-case name."""
    kinds = (kind.name for task in get_tasks().values() for kind in task.label_kinds)
    return {kind.lower(): kind for kind in kinds if kind not in BUILT_IN_LABEL_KINDS}


@lru_cache(maxsize=8)
def read_class_names(file: SourceFile | None) -> dict[int, str]:
    if file is None:
        return {}
    with wrap_parse_errors("The class names file is invalid.", "Check its `labels` or `names`."):
        text = read_text_detecting_encoding(file.get_local_path())
        if file.name.lower().endswith(".json"):
            labels = json.loads(text)["labels"]
            if all(value.isdigit() and isinstance(name, str) for value, name in labels.items()):
                return {int(value): name for value, name in labels.items()}  # nnU-Net 1
            return {int(value): name for name, value in labels.items() if not isinstance(value, list)}
        if file.name.lower().endswith((".yaml", ".yml")):
            import yaml  # type: ignore[import-untyped]

            names = yaml.safe_load(text)["names"]
            name_pairs = names.items() if isinstance(names, dict) else enumerate(names)
            return {int(value): str(name) for value, name in name_pairs}
        return dict(enumerate(text.strip().splitlines()))


def read_segment_names(path: Path) -> dict[int, str]:
    """Return the segment names in a 3D Slicer `.seg.nrrd`, by label value."""
    fields = read_header_fields(path)
    segments = [match[1] for key in fields if (match := re.fullmatch(r"(Segment\d+)_LabelValue", key))]
    return {int(fields[f"{segment}_LabelValue"]): fields.get(f"{segment}_Name", "") for segment in segments}
