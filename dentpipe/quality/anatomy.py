"""Anatomical plausibility checks. Third molars vary widely and are exempt from most of them."""

from collections.abc import Callable, Iterator
from itertools import combinations

import numpy as np

from dentpipe.quality.findings import QualityFinding, format_tooth_numbers
from dentpipe.quality.layout import ToothLayout, ToothPosition, list_erupted_teeth
from dentpipe.teeth.fdi import (
    ALL_NUMBERS,
    PERMANENT_ARCH,
    Jaw,
    get_jaw,
    get_tooth_type,
    is_primary,
    mirror_fdi,
    to_permanent,
)
from dentpipe.teeth.numbering import CROWN_WIDTHS_MM

ORDER_TOLERANCE_MM = 2.5
"""How far two teeth may be out of order along the arch, to allow for crowding."""
MAX_ARCH_DISTANCE_MM = 4.5
MIN_TOOTH_COUNT, MIN_SAME_TYPE_COUNT = 4, 3
MAX_SIZE_RATIO = 2.0
"""The limit on a tooth's size over the size expected from its type and the patient's other teeth."""
MERGED_SIZE_FRACTION, MERGED_WIDTH_FRACTION, THIRD_MOLAR_MARGIN = 0.4, 0.5, 0.2
"""A tooth is merged with a missing neighbor if its excess size and width exceed these fractions of it."""
MAX_ASYMMETRY_RATIO = 3.5


def check_anatomy(layout: ToothLayout) -> Iterator[QualityFinding]:
    arches = {jaw: {n: layout.positions[n] for n in list_erupted_teeth(jaw, layout.positions)} for jaw in Jaw}
    for jaw, positions in arches.items():
        yield from _check_arch_fit(jaw, [position.arch_distance for position in positions.values()])
    for positions in arches.values():
        yield from _check_order({fdi: position.arc_length for fdi, position in positions.items()})
    complete_teeth = {
        fdi: position for fdi, position in layout.positions.items() if not position.is_truncated
    }
    permanent_teeth = {fdi: position for fdi, position in complete_teeth.items() if not is_primary(fdi)}
    if len(permanent_teeth) >= MIN_TOOTH_COUNT and not layout.is_developing:
        yield from _check_sizes(layout, permanent_teeth)
    if len(complete_teeth) >= MIN_TOOTH_COUNT:
        yield from _check_symmetry(
            {fdi: position.size for fdi, position in complete_teeth.items() if fdi % 10 < 8}
        )


def _check_arch_fit(jaw: Jaw, distances: list[float]) -> Iterator[QualityFinding]:
    if len(distances) >= MIN_TOOTH_COUNT and (median := np.median(distances)) > MAX_ARCH_DISTANCE_MM:
        message = f"The median distance of the {jaw} teeth from the fitted arch is {median:.1f} mm."
        yield QualityFinding("arch", message)


def _check_order(arc_lengths: dict[int, float]) -> Iterator[QualityFinding]:
    inversions = {pair: arc_lengths[pair[0]] - arc_lengths[pair[1]] for pair in combinations(arc_lengths, 2)}
    if max(inversions.values(), default=0) > ORDER_TOLERANCE_MM:
        teeth = sorted(max(inversions, key=inversions.__getitem__))
        yield QualityFinding("order", f"Teeth {format_tooth_numbers(teeth)} are in the wrong order.", teeth)


def _check_sizes(layout: ToothLayout, complete: dict[int, ToothPosition]) -> Iterator[QualityFinding]:
    sizes = {fdi: position.size for fdi, position in complete.items()}
    widths = {fdi: position.width for fdi, position in complete.items()}
    occupied_numbers = set(map(to_permanent, layout.positions))
    for fdi, position in layout.positions.items():
        if is_primary(fdi):
            continue
        size, size_scale = _estimate_expected_value(fdi, sizes, layout.get_typical_size)
        width, width_scale = _estimate_expected_value(fdi, widths, _get_typical_width)
        merged_numbers = [
            neighbor
            for neighbor in _list_neighbors(fdi)
            for margin in [THIRD_MOLAR_MARGIN * (neighbor % 10 == 8)]
            if neighbor not in occupied_numbers
            and position.size - size
            > (MERGED_SIZE_FRACTION + margin) * size_scale * layout.get_typical_size(neighbor)
            and position.width - width
            > (MERGED_WIDTH_FRACTION + margin) * width_scale * _get_typical_width(neighbor)
        ]
        if merged_numbers or position.size > MAX_SIZE_RATIO * size:
            cause = f", and {merged_numbers[0]} is missing: they may be merged" if merged_numbers else ""
            yield QualityFinding(
                "size", f"Tooth {fdi} is {position.size / size:.1f} times the expected size{cause}.", [fdi]
            )


def _estimate_expected_value(
    fdi: int, values: dict[int, float], get_typical: Callable[[int], float]
) -> tuple[float, float]:
    """Return the value expected from the contralateral and same-type teeth, and the patient's scale."""
    scales = {other_fdi: value / get_typical(other_fdi) for other_fdi, value in values.items()}
    peer_scales = [
        scales[n] for n in scales if n != fdi and get_tooth_type(n) is get_tooth_type(fdi) and n % 10 < 8
    ]
    scale = float(
        np.median(peer_scales if len(peer_scales) >= MIN_SAME_TYPE_COUNT else list(scales.values()))
    )
    expected_value = scale * get_typical(fdi)
    return min(
        max(values.get(mirror_fdi(fdi), expected_value), 0.9 * expected_value), 1.3 * expected_value
    ), scale


def _get_typical_width(fdi: int) -> float:
    return CROWN_WIDTHS_MM[get_jaw(fdi)][fdi % 10 - 1]


def _check_symmetry(sizes: dict[int, float]) -> Iterator[QualityFinding]:
    for fdi, size in sorted(sizes.items(), key=lambda item: ALL_NUMBERS.index(item[0])):
        if sizes.get(contralateral := mirror_fdi(fdi), 0) > MAX_ASYMMETRY_RATIO * size:
            message = f"Tooth {fdi} has {size / sizes[contralateral]:.0%} of the size of {contralateral}."
            yield QualityFinding("symmetry", message, sorted([fdi, contralateral]))


def _list_neighbors(fdi: int) -> list[int]:
    arch = PERMANENT_ARCH[get_jaw(fdi)]
    return [other_fdi for other_fdi in arch if abs(arch.index(other_fdi) - arch.index(fdi)) == 1]
