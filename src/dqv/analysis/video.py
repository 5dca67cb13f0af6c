"""A film of an agent at play, with its values drawn beside the game."""

import contextlib
import itertools
import subprocess
import uuid
from collections.abc import Generator, Iterator
from pathlib import Path

import imageio_ffmpeg
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from dqv.analysis.rollouts import Decision, play_on_host
from dqv.analysis.saliency import saliency_maps
from dqv.envs.source import Source
from dqv.errors import UsageError
from dqv.networks import Model
from dqv.randomness import Purpose
from dqv.settings import Config

_HEIGHT, _CAPTION, _PANEL, _MARGIN = 420, 28, 260, 12
_MOST_BARS = 18
_BACKGROUND, _TEXT = "#16181d", "#e8e8e8"
_BAR, _CHOSEN, _VALUE = "#5b6b85", "#58b0ff", "#ffc857"
_ILLEGAL = np.finfo(np.float32).min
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
    with contextlib.closing(frames):
        first = next(frames)
        try:
            _encode(path, itertools.chain([first], frames), first.size, source.frames_per_second)
        except OSError as error:
            raise UsageError(f"cannot write {path}: {error.strerror}. Choose another.") from None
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
) -> Generator[Image.Image, None, None]:
    env, picture = source.open_for_filming(config)
    painter = _Painter(source.action_names)
    with contextlib.closing(env):
        for episode in range(episodes):
            returns.append(0.0)
            layout, purpose = source.spaces.layout, Purpose.FINAL_EVALUATION
            for decision, take in play_on_host(env, layout, model, config, purpose, episode):
                game = _enlarged(picture())
                screens = {config.env: game}
                if saliency:
                    maps = saliency_maps(model, decision.stack, decision.values.q[0].argmax())
                    value, advantage = (_with_heat(game, np.asarray(x)) for x in maps)
                    screens = {"value saliency": value, "advantage saliency": advantage}
                yield painter.frame(screens, decision, returns[-1])
                returns[-1] += float(take().reward[0])


def _enlarged(picture: np.ndarray) -> Image.Image:
    height, width = picture.shape[:2]
    size = 2 * round(width * _HEIGHT / height / 2), _HEIGHT
    method = Image.Resampling.NEAREST if height <= _HEIGHT / 2 else Image.Resampling.BILINEAR
    return Image.fromarray(np.asarray(picture, np.uint8)).convert("RGB").resize(size, method)


def _with_heat(game: Image.Image, heat: np.ndarray) -> Image.Image:
    """The game in grey, under red whose strength is relative to this frame's strongest pixel."""
    strength = (255 * (heat / (heat.max() or 1)) ** 1.5).astype(np.uint8)
    mask = Image.fromarray(strength).resize(game.size, Image.Resampling.NEAREST)
    return Image.composite(
        Image.new("RGB", game.size, "red"), game.convert("L").convert("RGB"), mask
    )


class _Painter:
    def __init__(self, action_names: list[str]) -> None:
        self.names, self.font = action_names, ImageFont.load_default(13)

    def frame(
        self, screens: dict[str, Image.Image], decision: Decision, score: float
    ) -> Image.Image:
        width = sum(screen.width + _MARGIN for screen in screens.values())
        canvas = Image.new("RGB", (width + _PANEL, _CAPTION + _HEIGHT), _BACKGROUND)
        draw, left = ImageDraw.Draw(canvas), 0
        for caption, screen in screens.items():
            draw.text((left + 6, _CAPTION / 2), caption, _TEXT, self.font, "lm")
            canvas.paste(screen, (left, _CAPTION))
            left += screen.width + _MARGIN
        draw.text((left, _CAPTION / 2), f"return {score:g}", _TEXT, self.font, "lm")
        self._values(draw, left, decision)
        return canvas

    def _values(self, draw: ImageDraw.ImageDraw, left: int, decision: Decision) -> None:
        q, v = np.asarray(decision.values.q[0]), decision.values.v
        best = sorted(np.argsort(-q, kind="stable")[:_MOST_BARS].tolist())
        rows = [] if v is None else [("V", float(v[0]), _VALUE)]
        for action in best:
            colour = _CHOSEN if action == decision.action[0] else _BAR
            rows.append((f"Q {self.names[action]}", float(q[action]), colour))
        # Values lie close together, so bars span this frame's range, not the distance from zero.
        legal = [value for _, value, _ in rows if value > _ILLEGAL]
        low, span = min(legal), max(max(legal) - min(legal), 1e-9)
        pitch = min(34, (_HEIGHT - _MARGIN) // len(rows))
        for index, (name, value, colour) in enumerate(rows):
            middle, start = _CAPTION + pitch * (index + 0.5), left + 118
            draw.text((left, middle), name, _TEXT, self.font, "lm")
            if value > _ILLEGAL:
                length = 6 + 60 * (value - low) / span
                draw.rectangle([start, middle - 7, start + length, middle + 7], colour)
            text = f"{value:.4g}" if value > _ILLEGAL else "illegal"
            draw.text((left + _PANEL - _MARGIN, middle), text, _TEXT, self.font, "rm")
