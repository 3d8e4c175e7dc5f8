"""Recording an evaluation."""

from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from tfq.envs.constructor_errors import is_batched
from tfq.utils.errors import UsageError, import_extra
from tfq.utils.files import writing

# ffmpeg's fixed palette dithers flat colours, which also bloats the file. One for each frame needs no buffer.
_PALETTE = "split[a][b];[a]palettegen=stats_mode=single[p];[b][p]paletteuse=new=1:dither=none"
_FORMS: dict[str, dict[str, Any]] = {
    ".mp4": {"macro_block_size": 2},
    ".gif": {
        "codec": "gif",
        "pix_fmt_out": "pal8",
        "quality": None,
        "macro_block_size": 1,
        "output_params": ["-vf", _PALETTE],
    },
}


class Video:
    def __init__(self, path: Path) -> None:
        if path.suffix.lower() not in _FORMS:
            raise UsageError(f"A video's name must end in {' or '.join(_FORMS)}, not {path.name!r}.")
        self._ffmpeg = import_extra("imageio_ffmpeg", "video", "Recording a video")
        self._path = path.absolute()
        self._writer: Any = None

    def add(self, env: gym.Env) -> None:
        frame: Any = env.render()
        if is_batched(env) and np.ndim(frame) == 4:
            frame = np.asarray(frame)[0]
        if not isinstance(frame, np.ndarray) or frame.shape[2:] != (3,):
            raise UsageError("For a video, render() must return an RGB array when render_mode is 'rgb_array'.")
        with writing(self._path):
            if self._writer is None:
                self._open(frame, env.metadata.get("render_fps", 30))
            self._writer.send(np.ascontiguousarray(frame, np.uint8))

    def _open(self, frame: np.ndarray, fps: float) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._path.touch()
        # An absolute path, so that ffmpeg cannot take the name for an option or a protocol.
        self._writer = self._ffmpeg.write_frames(
            str(self._path.resolve()),
            frame.shape[1::-1],
            fps=fps,
            ffmpeg_log_level="error",
            **_FORMS[self._path.suffix.lower()],
        )
        self._writer.send(None)

    def close(self) -> None:
        if self._writer:
            self._writer.close()
