"""Replaces the model in a folder, which holds a whole model at every moment, even after SIGKILL.

The folder may be a mount point and may hold the user's own files, so it cannot be renamed as a
whole. A model is what its manifest names, and that one file can be replaced atomically. While the
files change places, an interim manifest names copies of the old graphs.
"""

from __future__ import annotations

import contextlib
import json
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from sagemaker_rl.errors import UserError
from sagemaker_rl.job import files
from sagemaker_rl.model.manifest import CHECKPOINT, MANIFEST, PARAMS, SAVED_MODEL
from sagemaker_rl.training.checkpoints.store import RECORD, read_checkpoint

WORK_DIR = ".publishing"
_BEFORE = "before.json"
"""What the model folder held when the swap began."""
_OUR_ENTRIES = (MANIFEST, PARAMS, CHECKPOINT, SAVED_MODEL, "policy.onnx", "policies")


class ModelSwap:
    """Write the new model into `folder`, and then call `commit`.

    Without that, `close` puts the old one back.
    """

    def __init__(self, model_dir: Path) -> None:
        recover(model_dir)
        self._model_dir = model_dir
        self.earlier = _manifest_in(model_dir) if holds_a_policy(model_dir) else None
        """The manifest of the model that is there."""
        self._work = model_dir / WORK_DIR
        self.folder = self._work / "new"
        self.folder.mkdir(parents=True)
        self.pending_manifest = self._work / "manifest.pending.json"
        self._untouched: dict[str, tuple[int, int]] = {}

    def move_in(self) -> None:
        """Moves the new files into the model folder, where a script's own hooks look for them.

        From now on `folder` is the model folder itself.
        """
        if self.folder == self._model_dir:
            return
        old = _files_of_model(self._model_dir)
        self._untouched = {
            name: stamp for name, stamp in files.stamps(self._model_dir).items() if name not in old
        }
        self.check_free(files.stamps(self.folder))
        before = {
            "old": {name: files.sha256(self._model_dir / name) for name in old},
            "others": [name for name in self._untouched if _is_in_our_entries(name)],
        }
        # A hook may write over the files that it wrote for the old model.
        of_hooks = (self.earlier or {}).get("files", {}).keys() & self._untouched.keys()
        files.copy(self._model_dir, self._work / "old", of_hooks)
        files.write_json(self._work / _BEFORE, before)
        self._write_interim_manifest()
        files.move(self._model_dir, self._work / "old", old - {MANIFEST})
        files.move(self.folder, self._model_dir, files.stamps(self.folder))
        self.folder = self._model_dir

    def check_free(self, names: Iterable[str]) -> None:
        _check_free(self._model_dir, names, self._untouched)

    def new_files(self) -> dict[str, str]:
        """The SHA-256 of each file that was written since the start, by us or by a hook."""
        hashes = {}
        for name, stamp in files.stamps(self.folder).items():
            is_bookkeeping = name == MANIFEST or name.startswith(f"{WORK_DIR}/")
            if not is_bookkeeping and self._untouched.get(name) != stamp:
                hashes[name] = files.sha256(self.folder / name)
        return hashes

    def commit(self) -> None:
        """Call this when `pending_manifest` is written."""
        files.flush_to_disk(self.folder / name for name in self._pending_files())
        self.move_in()
        self.pending_manifest.replace(self._model_dir / MANIFEST)
        self.close()

    def set_aside(self, folder: Path) -> None:
        """In the place of `commit`. It replaces the model in `folder`, and the old one stays."""
        folder.mkdir(parents=True, exist_ok=True)
        with contextlib.closing(ModelSwap(folder)) as apart:
            files.copy(self.folder, apart.folder, self._pending_files())
            shutil.copyfile(self.pending_manifest, apart.pending_manifest)
            apart.commit()
        new = set(self._pending_files()) - self._untouched.keys()
        files.remove(self.folder, [name for name in new if not _is_in_our_entries(name)])
        self.close()

    def close(self) -> None:
        recover(self._model_dir)

    def _pending_files(self) -> list[str]:
        return list(json.loads(self.pending_manifest.read_bytes())["files"])

    def _write_interim_manifest(self) -> None:
        manifest = self._model_dir / MANIFEST
        if not manifest.exists():
            return
        files.write_atomically(self._work / MANIFEST, manifest.read_bytes())
        if not holds_a_policy(self._model_dir):
            manifest.unlink()
            return
        document = _manifest_in(self._model_dir)
        (self._work / "graphs").mkdir()
        hashes = {}
        for number, entry in enumerate(document["policies"].values()):
            copy = f"{WORK_DIR}/graphs/{number}.onnx"
            graph = (self._model_dir / entry["file"]).read_bytes()
            files.write_atomically(self._model_dir / copy, graph)
            hashes[copy] = document["files"][entry["file"]]
            entry["file"] = copy
        files.write_json(self._work / "stand-in.json", {**document, "files": hashes})
        (self._work / "stand-in.json").replace(manifest)


def recover(model_dir: Path) -> None:
    """Undoes a swap that was not committed, and clears up after any.

    It may itself be broken off and run again.
    """
    work = model_dir / WORK_DIR
    listed = _manifest_in(model_dir).get("files", {})
    is_interim = any(name.startswith(f"{WORK_DIR}/") for name in listed)
    is_midway = is_interim or not (model_dir / MANIFEST).exists()
    if is_midway and (work / _BEFORE).exists():
        _roll_back(model_dir, work)
    (work / _BEFORE).unlink(missing_ok=True)
    shutil.rmtree(work, ignore_errors=True)


def _roll_back(model_dir: Path, work: Path) -> None:
    before = json.loads((work / _BEFORE).read_bytes())
    present = _files_in_our_entries(model_dir) - {MANIFEST, *before["others"]}
    # The swap may have ended before all the old files were out of the way.
    new = [name for name in present if files.sha256(model_dir / name) != before["old"].get(name)]
    files.remove(model_dir, new)
    files.move(work / "old", model_dir, files.stamps(work / "old"))
    if not (work / MANIFEST).exists():
        return
    # A script may have written its own file anew before the swap, and the old model must load.
    document = _manifest_in(work)
    for name, digest in list(document.get("files", {}).items()):
        if not _is_in_our_entries(name) and files.first_damage(model_dir, {name: digest}):
            del document["files"][name]
            files.write_json(work / MANIFEST, document)
    (work / MANIFEST).replace(model_dir / MANIFEST)


def holds_a_policy(model_dir: Path) -> bool:
    """Whether a published model's graphs are there and whole, whatever its other files are."""
    document = _manifest_in(model_dir)
    try:
        names = [entry["file"] for entry in document["policies"].values()]
        graphs = {name: document["files"][name] for name in names}
    except (KeyError, TypeError, AttributeError):
        return False
    return bool(graphs) and files.first_damage(model_dir, graphs) is None


def discard(model_dir: Path) -> None:
    """Removes a model of ours, and the folder if nothing else is in it."""
    files.remove(model_dir.parent, [f"{model_dir.name}/{name}" for name in _listed_in(model_dir)])


def _listed_in(model_dir: Path) -> list[str]:
    listed = _manifest_in(model_dir).get("files")
    return [MANIFEST, *filter(files.stays_inside, listed)] if listed else []


def check_room(model_dir: Path, names: Iterable[str]) -> None:
    """Refuses before training if a file of the user's lies where one of `names` is to go."""
    if not (model_dir / WORK_DIR).exists():
        _check_free(model_dir, names, set(files.stamps(model_dir)) - _files_of_model(model_dir))


def _check_free(model_dir: Path, names: Iterable[str], others: Iterable[str]) -> None:
    others = set(others)
    for name in names:
        places = [name, *(parent.as_posix() for parent in Path(name).parents)]
        taken = next((place for place in places if place in others), None)
        if taken is None and (model_dir / name).is_dir():
            taken = name
        if taken:
            raise UserError(
                f"{model_dir / taken} is not part of a model that sagemaker_rl published, and the "
                "new model needs its place. Move it away, or use another output folder."
            )


def _files_of_model(model_dir: Path) -> set[str]:
    """The files in the folder that we wrote."""
    present = _files_in_our_entries(model_dir)
    if listed := _manifest_in(model_dir).get("files"):
        return present & {MANIFEST, *listed}
    # With the manifest lost or torn, the other files are known by their content and their names.
    checkpoint = read_checkpoint(model_dir / CHECKPOINT)
    if checkpoint is None:
        params = files.read_json_object(model_dir / PARAMS)
        return present if "sources" in params and "launcher" in params else set()
    saved = {f"{CHECKPOINT}/{name}" for name in (RECORD, *checkpoint.record.files)}
    return {name for name in present if name in saved or not name.startswith(f"{CHECKPOINT}/")}


def _files_in_our_entries(model_dir: Path) -> set[str]:
    return {name for name in files.stamps(model_dir) if _is_in_our_entries(name)}


def _is_in_our_entries(name: str) -> bool:
    return name.partition("/")[0] in _OUR_ENTRIES


def _manifest_in(folder: Path) -> dict[str, Any]:
    """Empty unless it is one of ours."""
    document = files.read_json_object(folder / MANIFEST)
    is_ours = "format_version" in document and isinstance(document.get("files"), dict)
    return document if is_ours else {}
