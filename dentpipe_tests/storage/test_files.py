import pytest

from dentpipe.storage.files import create_atomic_directory, create_atomic_file, list_entries


def test_failed_write_keeps_the_old_file_and_leaves_no_temp_file(tmp_path):
    path = tmp_path / "file"
    path.write_text("old")
    with pytest.raises(OSError, match="full"), create_atomic_file(path) as temp_path:
        temp_path.write_text("partial")
        raise OSError("full")
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


def test_atomic_directory_is_hidden_until_committed_and_first_commit_wins(tmp_path):
    with create_atomic_directory(tmp_path / "result") as outer_directory:
        (outer_directory / "writer").write_text("outer")
        assert list_entries(tmp_path) == []
        with create_atomic_directory(tmp_path / "result") as inner_directory:
            (inner_directory / "writer").write_text("inner")
    assert (tmp_path / "result" / "writer").read_text() == "inner"
    assert [path.name for path in tmp_path.iterdir()] == ["result"]
