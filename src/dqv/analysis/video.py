"""Films an agent at play."""

import contextlib
import itertools
import subprocess
import tempfile
import uuid
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import imageio_ffmpeg
import numpy as np
from PIL import Image

from dqv.analysis.host_play import Player
from dqv.analysis.painting import Painter, enlarged, with_heat
from dqv.analysis.saliency import saliency_maps
from dqv.core import machine, notebook
from dqv.core.errors import UsageError
from dqv.core.randomness import Purpose
from dqv.envs.source import Source
from dqv.networks import Model
from dqv.policy.acting import Decision
from dqv.settings import Config

_ENCODINGS = {
    ".mp4": "-vcodec libx264 -preset veryfast -crf 20 -pix_fmt yuv420p -movflags +faststart",
    # A palette for each frame, so that the encoder need not hold the whole film.
    ".gif": "-vf split[a][b];[a]palettegen=stats_mode=single[p];[b][p]paletteuse=new=1",
}


def record(
    path: Path, source: Source, model: Model, config: Config, episodes: int, saliency: bool
) -> list[float]:
    """Film some episodes into an MP4 or GIF file, and return their scores."""
    if path.suffix.lower() not in _ENCODINGS:
        raise UsageError(f"cannot write {path.name} as video. End its name in .mp4 or .gif.")
    if saliency and not source.spaces.layout.parts[0].image_axes:
        raise UsageError(
            f"saliency maps are drawn over images, and {source.name} observes none. "
            "Leave saliency out to see the values alone."
        )
    returns: list[float] = []
    frames = _frames(source, model, config, episodes, saliency, returns)
    # pygame starts its sound with its first picture, and complains on a machine that has none.
    with contextlib.closing(frames), machine.variable_set("SDL_AUDIODRIVER", "dummy"):
        first = next(frames)
        try:
            _encode(path, itertools.chain([first], frames), first.size, source.frames_per_second)
        except OSError as error:
            raise UsageError(f"cannot write {path}: {error.strerror}. Choose another.") from None
    return returns


def record_and_show(path: Path | None, *film: Any) -> list[float]:
    """Like `record`, in a notebook, which then holds the film itself."""
    display = notebook.ipython_display()
    with tempfile.TemporaryDirectory() as folder:
        path = path or Path(folder, "film.mp4")
        returns = record(path, *film)
        if path.suffix.lower() == ".gif":
            display.display(display.Image(path.read_bytes(), format="gif"))
        else:
            display.display(display.Video(path.read_bytes(), embed=True, mimetype="video/mp4"))
    return returns


def _encode(path: Path, frames: Iterator[Image.Image], size: tuple[int, int], rate: float) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    # The name is absolute and ours, so that ffmpeg cannot read it as an option or an address.
    partial = path.resolve().with_name(f".{uuid.uuid4().hex}{path.suffix.lower()}")
    partial.touch()
    source = f"-y -v error -f rawvideo -pix_fmt rgb24 -s {size[0]}x{size[1]} -r {rate} -i -"
    options = f"{source} {_ENCODINGS[partial.suffix]}".split()
    try:
        command = [imageio_ffmpeg.get_ffmpeg_exe(), *options, str(partial)]
        with subprocess.Popen(command, stdin=subprocess.PIPE) as ffmpeg:
            assert ffmpeg.stdin is not None
            ffmpeg.stdin.writelines(frame.tobytes() for frame in frames)
        if ffmpeg.returncode:
            raise OSError(ffmpeg.returncode, "ffmpeg failed")
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _frames(
    source: Source,
    model: Model,
    config: Config,
    episodes: int,
    saliency: bool,
    returns: list[float],
) -> Generator[Image.Image]:
    env, picture = source.open_for_filming(config)
    painter = Painter(source.action_names(config))
    with contextlib.closing(env):
        player = Player(env, source.spaces.layout, model, config, keep=_whole)
        for episode in range(episodes):
            returns.append(0.0)
            for _, kept, take in player.play(Purpose.FINAL_EVALUATION, range(episode, episode + 1)):
                decision, game = player.unpacked(kept), enlarged(picture())
                screens = {config.env: game}
                if saliency:
                    best = decision.values.q[0].argmax()
                    maps = saliency_maps(model, decision.stack, best, decision.memory)
                    value, advantage = (with_heat(game, np.asarray(x)) for x in maps)
                    screens = {"value saliency": value, "advantage saliency": advantage}
                yield painter.frame(screens, decision, returns[-1])
                returns[-1] += float(take().reward[0])


def _whole(decision: Decision) -> Decision:
    return decision
