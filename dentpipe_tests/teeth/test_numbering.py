import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dentpipe.teeth.fdi import PERMANENT_ARCH, Jaw, get_tooth_type, mirror_fdi
from dentpipe.teeth.numbering import number_arch

WIDTHS_MM = {
    Jaw.UPPER: np.array([8.8, 6.8, 7.8, 7.0, 6.7, 10.4, 9.6, 8.4]),
    Jaw.LOWER: np.array([5.4, 5.9, 6.9, 7.0, 7.1, 11.0, 10.6, 10.4]),
}
jaws = st.sampled_from(list(Jaw))
seeds = st.integers(0, 2**31)


def get_positions(numbers, jaw):
    widths = np.concatenate([WIDTHS_MM[jaw][::-1], WIDTHS_MM[jaw]])
    return (widths.cumsum() - widths / 2)[[PERMANENT_ARCH[jaw].index(fdi) for fdi in numbers]]


def make_type_log_probabilities(numbers, jaw):
    return np.log(
        [
            [
                0.97 if get_tooth_type(true_fdi) == get_tooth_type(candidate_fdi) else 0.01
                for candidate_fdi in PERMANENT_ARCH[jaw]
            ]
            for true_fdi in numbers
        ]
    )


def sample_arch(seed):
    rng = np.random.default_rng(seed)
    tooth_count = rng.integers(1, 24)
    return rng.uniform(0, 130, tooth_count), np.log(rng.dirichlet(np.full(16, 0.3), tooth_count) + 1e-9)


@given(jaws, st.sets(st.integers(0, 15), max_size=4), st.floats(0.1, 2), st.booleans())
def test_missing_teeth_are_skipped_given_only_types(jaw, missing, spacing, spacing_known):
    fdi_numbers = [fdi for index, fdi in enumerate(PERMANENT_ARCH[jaw]) if index not in missing]
    numbering = number_arch(
        get_positions(fdi_numbers, jaw) / spacing,
        make_type_log_probabilities(fdi_numbers, jaw),
        jaw,
        spacing_mm=spacing if spacing_known else None,
    )
    assert numbering.numbers == fdi_numbers


@given(jaws, seeds)
def test_numbers_are_unique_and_ordered_for_any_input(jaw, seed):
    positions, log_probabilities = sample_arch(seed)
    numbering = number_arch(positions, log_probabilities, jaw)
    arch_indices = [
        PERMANENT_ARCH[jaw].index(numbering.numbers[tooth_index])
        for tooth_index in np.argsort(positions)
        if numbering.numbers[tooth_index]
    ]
    assert arch_indices == sorted(set(arch_indices))
    assert ((numbering.confidence >= 0) & (numbering.confidence <= 1)).all()


@given(jaws, seeds)
def test_mirrored_arch_swaps_sides_with_equal_confidence(jaw, seed):
    positions, log_probabilities = sample_arch(seed)
    numbering, mirrored_numbering = (
        number_arch(positions, log_probabilities, jaw),
        number_arch(-positions, log_probabilities[:, ::-1], jaw),
    )
    assert mirrored_numbering.numbers == [fdi and mirror_fdi(fdi) for fdi in numbering.numbers]
    assert mirrored_numbering.confidence == pytest.approx(numbering.confidence, abs=1e-9)


@given(jaws, st.integers(0, 14), st.floats(0.35, 0.65))
def test_supernumerary_tooth_shifts_no_number(jaw, after, fraction):
    fdi_numbers = list(PERMANENT_ARCH[jaw])
    positions = get_positions(fdi_numbers, jaw)
    extra_position = positions[after] + fraction * (positions[after + 1] - positions[after])
    numbering = number_arch(
        np.append(positions, extra_position),
        make_type_log_probabilities([*fdi_numbers, fdi_numbers[after]], jaw),
        jaw,
    )
    assert numbering.numbers == [*fdi_numbers, None]


def test_partial_arch_is_numbered_from_type_order():
    fdi_numbers = [33, 34, 35, 36, 37]
    numbering = number_arch(
        get_positions(fdi_numbers, Jaw.LOWER), make_type_log_probabilities(fdi_numbers, Jaw.LOWER), Jaw.LOWER
    )
    assert numbering.numbers == fdi_numbers


def test_confidence_is_low_for_single_molar_and_high_for_full_arch():
    jaw = Jaw.UPPER
    single_tooth_numbering = number_arch(np.zeros(1), make_type_log_probabilities([16], jaw), jaw)
    full_arch_numbering = number_arch(
        get_positions(PERMANENT_ARCH[jaw], jaw), make_type_log_probabilities(PERMANENT_ARCH[jaw], jaw), jaw
    )
    assert single_tooth_numbering.confidence[0] == pytest.approx(1 / 6, abs=0.01)
    assert full_arch_numbering.confidence.min() > 0.95


def test_duplicate_detection_with_higher_presence_is_numbered():
    fdi_numbers, jaw = [13, 12, 12, 11, 21], Jaw.UPPER
    presence_probabilities = np.array([1, 0.6, 0.95, 1, 1])
    numbering = number_arch(
        get_positions(fdi_numbers, jaw),
        make_type_log_probabilities(fdi_numbers, jaw),
        jaw,
        presence=presence_probabilities,
    )
    assert numbering.numbers == [13, None, 12, 11, 21]


def test_height_difference_allows_overlap_along_arch():
    fdi_numbers, jaw = [17, 16, 15, 14, 13], Jaw.UPPER
    log_probabilities = np.log(
        [
            [0.5 if true_fdi == candidate_fdi else 0.01 for candidate_fdi in PERMANENT_ARCH[jaw]]
            for true_fdi in fdi_numbers
        ]
    )
    positions = get_positions(fdi_numbers, jaw)
    positions[0] = positions[1] - 2
    level_numbering = number_arch(positions, log_probabilities, jaw, spacing_mm=1)
    offset_numbering = number_arch(
        positions, log_probabilities, jaw, spacing_mm=1, heights_mm=np.array([11, 0, 0, 0, 0])
    )
    assert None in level_numbering.numbers[:2]
    assert offset_numbering.numbers == fdi_numbers


def test_empty_input_gives_empty_numbering():
    assert number_arch(np.zeros(0), np.zeros((0, 16)), Jaw.UPPER).numbers == []
