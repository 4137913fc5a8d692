from dentpipe.formatting import pluralize


def test_pluralize_uses_singular_only_for_one():
    assert [pluralize(count, "scan") for count in (0, 1, 1200)] == ["0 scans", "1 scan", "1,200 scans"]
    assert [pluralize(count, "tooth", "teeth") for count in (1, 2)] == ["1 tooth", "2 teeth"]
