import pytest

from eros import ErosError
from eros.data.files import replacing


def listing(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*"))


def test_a_file_is_replaced_only_if_the_block_succeeds(tmp_path):
    path = tmp_path / "rows.csv"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), replacing(path) as scratch:
        scratch.write_text("half")
        raise KeyboardInterrupt
    assert (path.read_text(), listing(tmp_path)) == ("old", ["rows.csv"])
    with replacing(path) as scratch:
        scratch.write_text("new")
    assert (path.read_text(), listing(tmp_path)) == ("new", ["rows.csv"])


def test_a_folder_appears_complete_or_not_at_all_and_replaces_nothing(tmp_path):
    out = tmp_path / "out"
    with pytest.raises(KeyboardInterrupt), replacing(out, folder=True) as scratch:
        (scratch / "a").touch()
        raise KeyboardInterrupt
    assert listing(tmp_path) == []
    with replacing(out, folder=True) as scratch:
        (scratch / "a").touch()
        assert not out.exists()
    with pytest.raises(ErosError, match="there already"), replacing(out, folder=True):
        pass
    assert listing(tmp_path) == ["out", "out/a"]


def test_an_empty_folder_keeps_its_permissions(tmp_path):
    (tmp_path / "out").mkdir(mode=0o700)
    with replacing(tmp_path / "out", folder=True) as scratch:
        (scratch / "inner").mkdir()
        (scratch / "inner/a").touch()
    assert listing(tmp_path) == ["out", "out/inner", "out/inner/a"]
    assert (tmp_path / "out").stat().st_mode & 0o777 == 0o700
