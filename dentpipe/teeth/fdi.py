"""FDI tooth numbers: a quadrant digit, then the position from the midline.

Quadrants 1 to 4 (permanent) and 5 to 8 (primary) are upper right, upper left, lower left and lower right.
"""

from enum import StrEnum

FIRST_UNNUMBERED = 101
"""Mask labels from this value up are teeth without an FDI number."""
PRIMARY_OFFSET = 40
"""A primary number minus the number of its permanent successor."""


class ToothType(StrEnum):
    INCISOR = "incisor"
    CANINE = "canine"
    PREMOLAR = "premolar"
    MOLAR = "molar"


class Jaw(StrEnum):
    UPPER = "upper"
    LOWER = "lower"


PERMANENT_ARCH = {
    Jaw.UPPER: (*range(18, 10, -1), *range(21, 29)),
    Jaw.LOWER: (*range(48, 40, -1), *range(31, 39)),
}
"""The numbers of each jaw, from the patient's right to the patient's left."""
PRIMARY_ARCH = {
    jaw: tuple(fdi + PRIMARY_OFFSET for fdi in arch[3:-3]) for jaw, arch in PERMANENT_ARCH.items()
}

PERMANENT_NUMBERS = PERMANENT_ARCH[Jaw.UPPER] + PERMANENT_ARCH[Jaw.LOWER]
PRIMARY_NUMBERS = PRIMARY_ARCH[Jaw.UPPER] + PRIMARY_ARCH[Jaw.LOWER]
ALL_NUMBERS = PERMANENT_NUMBERS + PRIMARY_NUMBERS


def is_primary(fdi: int) -> bool:
    return fdi in PRIMARY_NUMBERS


def to_permanent(fdi: int) -> int:
    """Return the successor of a primary tooth; a permanent number is returned unchanged."""
    return fdi - PRIMARY_OFFSET if is_primary(fdi) else fdi


def get_jaw(fdi: int) -> Jaw:
    return Jaw.UPPER if to_permanent(fdi) < 30 else Jaw.LOWER


def is_left(fdi: int) -> bool:
    return fdi // 10 in (2, 3, 6, 7)


def get_tooth_type(fdi: int) -> ToothType:
    """The primary dentition has no premolars: its positions 4 and 5 are molars."""
    type_indices = (0, 0, 1, 3, 3) if is_primary(fdi) else (0, 0, 1, 2, 2, 3, 3, 3)
    return list(ToothType)[type_indices[fdi % 10 - 1]]


def mirror_fdi(fdi: int) -> int:
    """Return the number of the contralateral tooth."""
    return fdi + 10 if fdi // 10 % 2 else fdi - 10
