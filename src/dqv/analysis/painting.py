"""One frame of a film: the game, with the agent's values beside it."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from dqv.policy.acting import Decision

_HEIGHT, _CAPTION, _PANEL, _MARGIN = 420, 28, 260, 12
_MOST_BARS = 18
_BACKGROUND, _TEXT = "#16181d", "#e8e8e8"
_BAR, _CHOSEN, _VALUE = "#5b6b85", "#58b0ff", "#ffc857"
_ILLEGAL = np.finfo(np.float32).min


def enlarged(picture: np.ndarray) -> Image.Image:
    height, width = picture.shape[:2]
    size = 2 * round(width * _HEIGHT / height / 2), _HEIGHT
    method = Image.Resampling.NEAREST if height <= _HEIGHT / 2 else Image.Resampling.BILINEAR
    return Image.fromarray(np.asarray(picture, np.uint8)).convert("RGB").resize(size, method)


def with_heat(game: Image.Image, heat: np.ndarray) -> Image.Image:
    """The game in grey, under red whose strength is relative to this frame's strongest pixel."""
    strength = (255 * (heat / (heat.max() or 1)) ** 1.5).astype(np.uint8)
    mask = Image.fromarray(strength).resize(game.size, Image.Resampling.NEAREST)
    return Image.composite(
        Image.new("RGB", game.size, "red"), game.convert("L").convert("RGB"), mask
    )


class Painter:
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
