import pytest

from dentpipe.teeth.fdi import (
    ALL_NUMBERS,
    PERMANENT_ARCH,
    PRIMARY_ARCH,
    PRIMARY_NUMBERS,
    get_jaw,
    get_tooth_type,
    is_left,
    is_primary,
    mirror_fdi,
    to_permanent,
)


def test_primary_arches_run_from_right_to_left():
    assert PRIMARY_ARCH == {
        "upper": (55, 54, 53, 52, 51, 61, 62, 63, 64, 65),
        "lower": (85, 84, 83, 82, 81, 71, 72, 73, 74, 75),
    }
    assert len(set(ALL_NUMBERS)) == 52
    assert [label for label in range(256) if is_primary(label)] == sorted(PRIMARY_NUMBERS)


@pytest.mark.parametrize(("jaw", "arch"), [*PERMANENT_ARCH.items(), *PRIMARY_ARCH.items()])
def test_jaw_side_and_contralateral_follow_arch_order(jaw, arch):
    assert {get_jaw(fdi) for fdi in arch} == {jaw}
    assert [is_left(fdi) for fdi in arch] == [index >= len(arch) / 2 for index in range(len(arch))]
    assert tuple(map(mirror_fdi, arch)) == arch[::-1]


def test_primary_molars_have_premolar_successors():
    fdi_numbers = range(81, 86)
    assert list(map(get_tooth_type, fdi_numbers)) == ["incisor", "incisor", "canine", "molar", "molar"]
    assert list(map(to_permanent, [*fdi_numbers, 46])) == [41, 42, 43, 44, 45, 46]
    assert get_tooth_type(44) == get_tooth_type(45) == "premolar"
