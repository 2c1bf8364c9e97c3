"""The model folder holds a whole model at every moment of publishing."""

import contextlib
import itertools
import json
import os
import shutil

import jobs
import pytest
from starts import contents

from sagemaker_rl.errors import UserError
from sagemaker_rl.job import files
from sagemaker_rl.model.manifest import read_manifest
from sagemaker_rl.training.publishing import model_swap

STORED = jobs.FIXTURES / "format_1/model"
MINE = {"README.md": b"mine", "1/notes.txt": b"mine"}
NEW = {
    "policy.onnx": b"new graph",
    "params.json": b"new",
    "checkpoint/state.pkl": b"new",
    "1/saved_model.pb": b"new",
}


class Killed(BaseException):
    pass


def write(folder, entries):
    for name, content in entries.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def old_model(folder):
    """The stored manifest, over few files."""
    write(
        folder,
        {
            "policy.onnx": b"old graph",
            "params.json": b"old",
            "checkpoint/old.pkl": b"old",
            "hook.txt": b"old",
        },
    )
    manifest = json.loads((STORED / "manifest.json").read_text())
    files.write_json(folder / "manifest.json", manifest | {"files": files.hash_tree(folder)})
    write(folder, MINE)
    return folder


def publish(folder, in_place):
    swap = model_swap.ModelSwap(folder)
    if in_place:
        swap.move_in()
    write(swap.folder, NEW)
    manifest = json.loads((STORED / "manifest.json").read_text())
    files.write_json(swap.pending_manifest, manifest | {"files": swap.new_files()})
    swap.commit()


def graph_in(folder):
    return (folder / read_manifest(folder).policies["default_policy"].file).read_bytes()


@contextlib.contextmanager
def killed_at(step, monkeypatch):
    """From that change to the file system on, none happens.

    Gives a list that is empty if the kill never came.
    """
    steps = itertools.count()
    kills = []

    def failing(function):
        def call(*arguments, **options):
            if next(steps) >= step:
                kills.append(step)
                raise Killed
            return function(*arguments, **options)

        return call

    with monkeypatch.context() as patch, contextlib.suppress(Killed):
        for name in ("replace", "rename", "unlink", "rmdir", "mkdir"):
            patch.setattr(os, name, failing(getattr(os, name)))
        yield kills


@pytest.mark.parametrize("in_place", [False, True])
def test_a_kill_at_any_step_of_the_swap_or_of_its_repair_leaves_one_whole_model(
    tmp_path, monkeypatch, in_place
):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    old = contents(old_model(tmp_path / "old"))
    seen = set()
    for step in itertools.count():
        folder = shutil.copytree(tmp_path / "old", tmp_path / str(step))
        with killed_at(step, monkeypatch) as kills:
            publish(folder, in_place)
        seen.add(graph := graph_in(folder))
        for repair_step in range(0, 60, 4):
            with killed_at(repair_step, monkeypatch):
                model_swap.recover(folder)
            assert graph_in(folder) == graph
        model_swap.recover(folder)
        if graph == b"old graph":
            assert contents(folder) == old
        else:
            assert contents(folder) | {"manifest.json": b""} == NEW | MINE | {
                "hook.txt": b"old",
                "manifest.json": b"",
            }
            assert set(read_manifest(folder).files) == set(NEW)
        if not kills:
            break
    assert seen == {b"old graph", b"new graph"}


def test_the_old_model_loads_after_a_failed_hook_rewrote_its_own_file(tmp_path):
    swap = model_swap.ModelSwap(old_model(tmp_path))
    swap.move_in()
    write(tmp_path, NEW | {"hook.txt": b"rewritten"})
    assert set(swap.new_files()) == {*NEW, "hook.txt"}
    swap.close()
    assert graph_in(tmp_path) == b"old graph"
    assert (tmp_path / "hook.txt").read_bytes() == b"old"


def test_a_model_that_is_set_aside_takes_its_hooks_files_with_it(tmp_path):
    before = contents(folder := old_model(tmp_path / "model"))
    swap = model_swap.ModelSwap(folder)
    swap.move_in()
    write(folder, written := NEW | {"hook.txt": b"rewritten", "other.txt": b"new"})
    manifest = json.loads((STORED / "manifest.json").read_text())
    files.write_json(swap.pending_manifest, manifest | {"files": swap.new_files()})
    swap.set_aside(tmp_path / "apart")
    assert contents(folder) == before
    assert written.items() < contents(tmp_path / "apart").items()


def test_a_file_of_the_users_that_appeared_during_training_is_not_overwritten(tmp_path):
    write(old_model(tmp_path), {"1/saved_model.pb": b"mine"})
    before = contents(tmp_path)
    with pytest.raises(UserError, match=r"1/saved_model\.pb is not part of a model"):
        publish(tmp_path, in_place=False)
    model_swap.recover(tmp_path)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("manifest", [None, '{"format_ver'])
def test_a_model_that_lost_its_manifest_is_still_known_for_ours(tmp_path, manifest):
    folder = shutil.copytree(STORED, tmp_path / "model")
    (folder / "manifest.json").write_text(manifest) if manifest else (
        folder / "manifest.json"
    ).unlink()
    publish(folder, in_place=False)
    assert set(contents(folder)) == {*NEW, "manifest.json"}
