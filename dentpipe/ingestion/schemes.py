"""Map the class ids of a label file to targets. FDI, Universal and packed ids overlap, so none is inferred.

A target is an FDI number, CARIES, UNNUMBERED, or 0 for background.
"""

import json
import re
from collections.abc import Iterable, Mapping
from enum import StrEnum
from pathlib import Path

from dentpipe.errors import UnusableScanError
from dentpipe.teeth.fdi import ALL_NUMBERS, FIRST_UNNUMBERED, PERMANENT_ARCH, Jaw, is_primary

CARIES, UNNUMBERED = -1, -2

_POSITION_PATTERNS = {
    "central incisor": r"(central|first|1st|medial) .*incisor",
    "lateral incisor": r"(lateral|second|2nd) .*incisor|lateral tooth",  # DICOM calls 32 a "lateral tooth".
    "canine": r"canine|\bcuspid",
    "first premolar": r"(first|1st) .*(premolar|bicuspid)",
    "second premolar": r"(second|2nd) .*(premolar|bicuspid)",
    "first molar": r"(first|1st) .*\bmolar",
    "second molar": r"(second|2nd) .*\bmolar",
    "third molar": r"(third|3rd) .*\bmolar|wisdom",
}
_BACKGROUND_PATTERN = r"\b(no|non|not|without|free|implant|pontic|missing|socket|canal)\b|\bnon?(car|dec|cav)"
_PRIMARY_POSITIONS = ("central incisor", "lateral incisor", "canine", "first molar", "second molar")
_QUADRANTS = ("upper right", "upper left", "lower left", "lower right")
_SCHEME_REMEDIATION = "Name the values in a dataset.json, or pass --label-scheme fdi, universal or packed."


class LabelScheme(StrEnum):
    FDI = "fdi"
    UNIVERSAL = "universal"  # 1 is the upper right third molar, and 32 the lower right.
    PACKED = "packed"  # 1 to 32 are 11-18, 21-28, 31-38, 41-48.


def get_tooth_name(fdi: int) -> str:
    """Return a name such as `upper right central incisor` or `lower left primary canine`."""
    quadrant, index = _QUADRANTS[(fdi // 10 - 1) % 4], fdi % 10 - 1
    position = f"primary {_PRIMARY_POSITIONS[index]}" if is_primary(fdi) else list(_POSITION_PATTERNS)[index]
    return f"{quadrant} {position}"


_FDI_BY_NAME = {get_tooth_name(fdi): fdi for fdi in ALL_NUMBERS}
_FDI_BY_SCHEME = {
    LabelScheme.FDI: {fdi: fdi for fdi in ALL_NUMBERS},
    LabelScheme.UNIVERSAL: dict(enumerate(PERMANENT_ARCH[Jaw.UPPER] + PERMANENT_ARCH[Jaw.LOWER][::-1], 1)),
    LabelScheme.PACKED: dict(enumerate(sorted(ALL_NUMBERS)[:32], 1)),
}


def map_class_ids(
    class_ids: Iterable[int], names: Mapping[int, str], scheme: LabelScheme | None
) -> dict[int, int]:
    """Return the target of each of `class_ids`. `names` take precedence over `scheme`."""
    targets = map_class_names(names, scheme)
    if not any(targets.values()):
        if scheme is None:
            raise UnusableScanError("The label values have no class names or scheme.", _SCHEME_REMEDIATION)
        return {class_id: _map_tooth_number(class_id, scheme) for class_id in class_ids}
    if unnamed_ids := [class_id for class_id in class_ids if class_id not in targets]:
        raise UnusableScanError(
            f"The label value {unnamed_ids[0]} has no name.", "Add it to the class names."
        )
    return {class_id: targets[class_id] for class_id in class_ids}


def map_class_names(names: Mapping[int, str], scheme: LabelScheme | None) -> dict[int, int]:
    names = {class_id: re.sub(r"[\W_]+", " ", name).strip().lower() for class_id, name in names.items()}
    matches = {key: re.fullmatch(r"(?:tooth|teeth|t)? ?(\d{1,3})", name) for key, name in names.items()}
    numbers = {class_id: int(match[1]) for class_id, match in matches.items() if match and int(match[1])}
    if numbers and set(numbers.values()) <= set(ALL_NUMBERS) and max(numbers.values()) > 32:
        scheme = LabelScheme.FDI  # Only FDI has numbers above 32.
    targets = {class_id: _parse_class_name(name) for class_id, name in names.items()}
    if not numbers:
        return targets
    if scheme is None:
        raise UnusableScanError("The class names could be FDI, Universal or packed ids.", _SCHEME_REMEDIATION)
    return targets | {class_id: _map_tooth_number(number, scheme) for class_id, number in numbers.items()}


def require_class_names(names: Mapping[int, str], scheme: LabelScheme | None) -> None:
    """Validate `names` for a format whose class ids are sequence numbers."""
    if not any(map_class_names(names, scheme).values()):
        raise UnusableScanError(
            "No class is named as a numbered tooth or as caries.",
            "Name the classes, for example `FDI 36` or `caries`; for YOLO in data.yaml or classes.txt.",
        )


def write_fdi_names(directory: Path) -> None:
    """Write the dataset.json that declares the masks under `directory` to contain FDI numbers."""
    labels = {"background": 0} | {f"FDI {fdi}": fdi for fdi in sorted(ALL_NUMBERS)}
    labels |= {f"unnumbered tooth {value}": value for value in range(FIRST_UNNUMBERED, 151)}
    (directory / "dataset.json").write_text(json.dumps({"labels": labels}, indent=1))


def _map_tooth_number(number: int, scheme: LabelScheme) -> int:
    if number in _FDI_BY_SCHEME[scheme]:
        return _FDI_BY_SCHEME[scheme][number]
    if scheme is LabelScheme.FDI and not 10 < number < FIRST_UNNUMBERED:
        return 0 if number <= 10 else UNNUMBERED  # 1 to 10 are commonly bone and canals.
    raise UnusableScanError(f"{number} is not a tooth in the {scheme} scheme.", "Check --label-scheme.")


def _parse_class_name(name: str) -> int:
    if re.search(_BACKGROUND_PATTERN, name):
        return 0
    if re.search(r"caries|carious|cavity$|decay|^lesions?$", name) and not re.search("pulp|nasal|oral", name):
        return CARIES
    if re.search(r"supernumerary|unnumbered|mesiodens", name):
        return UNNUMBERED
    if re.search(r"deciduous|primary|milk|baby", name):
        number = re.search(r"(?<!\d)[5-8][1-5](?!\d)", name)
        return int(number[0]) if number else _parse_anatomical_name(name, "primary ") or UNNUMBERED
    number = re.search(r"\b(fdi|universal) ?(?:tooth )?(\d+)", name)
    if number and not ("pulp" in name and len(number[2]) > 2):  # TotalSegmentator's 111 is the pulp of 11.
        return _map_tooth_number(int(number[2]), LabelScheme(number[1]))
    if palmer_match := re.fullmatch(r"(ur|ul|ll|lr) ?([1-8])", name):
        return 10 * (("ur", "ul", "ll", "lr").index(palmer_match[1]) + 1) + int(palmer_match[2])
    return _parse_anatomical_name(name, "")


def _parse_anatomical_name(name: str, dentition_prefix: str) -> int:
    jaw, side = re.search(r"(upper|maxill)|lower|mandib", name), re.search(r"right|left", name)
    position = next((key for key, pattern in _POSITION_PATTERNS.items() if re.search(pattern, name)), None)
    if not (jaw and side and position):
        return 0
    return _FDI_BY_NAME.get(f"{'upper' if jaw[1] else 'lower'} {side[0]} {dentition_prefix}{position}", 0)
