"""`init`. The commands of the project's README are run in tests/test_packaging.py."""

import pytest

from sagemaker_rl.cli.init import write_project
from sagemaker_rl.errors import UserError


@pytest.mark.parametrize("is_link", [False, True])
def test_a_file_in_the_way_stops_all_writing(tmp_path, is_link):
    if is_link:
        (tmp_path / "train.py").symlink_to(tmp_path / "elsewhere")
    else:
        (tmp_path / "train.py").write_text("mine")
    with pytest.raises(UserError, match=r"already has train\.py, so nothing was written"):
        write_project(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["train.py"]


def test_other_files_stay_and_so_does_a_gitignore(tmp_path):
    for name in (".gitignore", "notes.txt"):
        (tmp_path / name).write_text("mine")
    assert "train.py" in write_project(tmp_path)
    assert {(tmp_path / name).read_text() for name in (".gitignore", "notes.txt")} == {"mine"}
    with pytest.raises(UserError, match="Cannot write the project"):
        write_project(tmp_path / "notes.txt")
