"""Records episodes as MP4 files, with no display."""

from __future__ import annotations

import contextlib
import inspect
import os
import shutil
import sys
import tempfile
from collections.abc import Generator
from pathlib import Path
from typing import Any

import numpy as np

from sagemaker_rl.envs.adapter import EnvAdapter
from sagemaker_rl.job.log import warn

MAX_FRAMES = 3000
_DEFAULT_FPS = 30


class VideoRecorder:
    """A failure to render or to encode gives one warning and ends the recording, never the job."""

    def __init__(self, adapter: EnvAdapter) -> None:
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
        os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
        os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
        self.is_broken = False
        self._adapter = adapter
        self._target: Path | None = None
        self._encoder: Generator[None, Any, None] | None = None
        self._scratch = ""
        self._frames = 0

    def start(self, target: Path) -> None:
        self.finish()
        if not self.is_broken:
            self._target = target
            self._frames = 0
            self.capture()

    def capture(self) -> None:
        if self._target is None:
            return
        with self._warning_on_failure():
            with self._adapter.folder:
                frame = render(self._adapter)
            if self._encoder is None:
                self._encoder = self._start_encoder(frame.shape[1], frame.shape[0])
            self._encoder.send(frame)
            self._frames += 1
        if self._frames >= MAX_FRAMES or self.is_broken:
            self.finish()

    def finish(self) -> None:
        encoder = self._encoder
        target = self._target
        self._encoder = None
        self._target = None
        if encoder is None or target is None:
            return
        with self._warning_on_failure():
            try:
                encoder.close()
                target.parent.mkdir(parents=True, exist_ok=True)
                # A copy and not a rename: the training toolkit uploads only files that it sees
                # closed.
                shutil.copyfile(self._scratch, target)
            finally:
                os.unlink(self._scratch)

    def _start_encoder(self, width: int, height: int) -> Generator[None, Any, None]:
        import imageio_ffmpeg

        descriptor, self._scratch = tempfile.mkstemp(suffix=".mp4")
        os.close(descriptor)
        metadata = getattr(self._adapter.env, "metadata", None) or {}
        fps = metadata.get("render_fps") or metadata.get("video.frames_per_second") or _DEFAULT_FPS
        encoder: Generator[None, Any, None] = imageio_ffmpeg.write_frames(
            self._scratch,
            (width, height),
            fps=fps,
            codec="libx264",
            macro_block_size=1,
            ffmpeg_log_level="error",
            output_params=[
                "-vf",
                "pad=ceil(iw/2)*2:ceil(ih/2)*2",
                "-preset",
                "veryfast",
                "-movflags",
                "+faststart",
            ],
        )
        encoder.send(None)
        return encoder

    @contextlib.contextmanager
    def _warning_on_failure(self) -> Generator[None, None, None]:
        try:
            yield
        except Exception as error:
            if not self.is_broken:
                reason = f"{type(error).__name__}: {error}".removesuffix(": ")
                warn(f"no video is recorded, because the env cannot render ({reason}).", sys.stderr)
            self.is_broken = True


def render(adapter: EnvAdapter) -> np.ndarray[Any, Any]:
    *_, innermost = adapter.layers()
    if "mode" in inspect.signature(innermost.render).parameters:
        frame = adapter.env.render(mode="rgb_array")
    else:
        # Training scripts seldom choose a render mode, and most envs read it only when they render.
        innermost = getattr(innermost, "unwrapped", innermost)
        if getattr(innermost, "render_mode", None) is None:
            innermost.render_mode = "rgb_array"
        frame = adapter.env.render()
    image = np.asarray(frame)
    if image.ndim == 2:
        image = np.stack([image] * 3, axis=-1)
    if image.ndim != 3 or image.shape[2] < 3 or not image.size:
        raise ValueError(f"`render` returned a {type(frame).__name__}, not an RGB image")
    if image.dtype.kind == "f" and image.max() <= 1:
        image = image * 255
    return np.ascontiguousarray(image[..., :3], np.uint8)
