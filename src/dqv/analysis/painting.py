"""One frame of a film: the game, with the agent's values beside it."""

from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from dqv.networks.actions import ILLEGAL
from dqv.policy.acting import Decision

_HEIGHT, _CAPTION, _KEY, _MARGIN = 420, 28, 40, 12
_NAMES, _BARS, _BOXES, _NUMBERS = 118, 66, 186, 76  # widths of the panel's columns
_STUB = 6  # the shortest bar
_MOST_BARS = 18
_BACKGROUND, _TEXT = "#16181d", "#e8e8e8"
_BAR, _CHOSEN, _VALUE = "#5b6b85", "#58b0ff", "#ffc857"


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


class _Row(NamedTuple):
    name: str
    value: float
    quantiles: list[float]
    colour: str

    @property
    def is_legal(self) -> bool:
        return self.value > float(ILLEGAL)


class Painter:
    def __init__(self, action_names: list[str]) -> None:
        self.names, self.font = action_names, ImageFont.load_default(13)

    def frame(
        self, screens: dict[str, Image.Image], decision: Decision, score: float
    ) -> Image.Image:
        width = sum(screen.width + _MARGIN for screen in screens.values())
        canvas = Image.new(
            "RGB", (width + self._panel_width(decision), _CAPTION + _HEIGHT), _BACKGROUND
        )
        draw, left = ImageDraw.Draw(canvas), 0
        for caption, screen in screens.items():
            draw.text((left + 6, _CAPTION / 2), caption, _TEXT, self.font, "lm")
            canvas.paste(screen, (left, _CAPTION))
            left += screen.width + _MARGIN
        draw.text((left, _CAPTION / 2), f"return {score:g}", _TEXT, self.font, "lm")
        self._values(draw, left, decision)
        return canvas

    def _values(self, draw: ImageDraw.ImageDraw, left: int, decision: Decision) -> None:
        rows = self._rows(decision)
        # Values lie close together, so bars span this frame's range, not the distance from zero.
        shown = [x for row in rows if row.is_legal for x in (row.value, *row.quantiles)]
        low, high = min(shown), max(shown)
        start, end = left + _NAMES, left + self._panel_width(decision) - _NUMBERS

        def place(value: float) -> float:
            return start + _STUB + (end - start - _STUB) * (value - low) / max(high - low, 1e-9)

        has_boxes = decision.quantiles is not None
        pitch = min(34, (_HEIGHT - _MARGIN - has_boxes * _KEY) // len(rows))
        for index, row in enumerate(rows):
            middle = _CAPTION + pitch * (index + 0.5)
            draw.text((left, middle), row.name, _TEXT, self.font, "lm")
            if row.is_legal and has_boxes:
                _box(draw, list(map(place, row.quantiles)), place(row.value), middle, row.colour)
            elif row.is_legal:
                draw.rectangle([start, middle - 7, place(row.value), middle + 7], row.colour)
            text = f"{row.value:.4g}" if row.is_legal else "illegal"
            draw.text((end + _NUMBERS - _MARGIN, middle), text, _TEXT, self.font, "rm")
        if has_boxes:
            below = _CAPTION + pitch * len(rows)
            draw.line([place(low), below + 2, end, below + 2], _BAR)
            draw.text((place(low), below + 6), f"{low:.4g}", _TEXT, self.font, "lt")
            draw.text((end, below + 6), f"{high:.4g}", _TEXT, self.font, "rt")
            key = "discounted return: line 5-95%, box 25-75%, dot: mean"
            draw.text((left, below + 26), key, _TEXT, self.font, "lt")

    def _rows(self, decision: Decision) -> list[_Row]:
        q, v = np.asarray(decision.values.q[0]), decision.values.v
        rows = [] if v is None else [_Row("V", float(v[0]), [], _VALUE)]
        for action in sorted(np.argsort(-q, kind="stable")[:_MOST_BARS].tolist()):
            colour = _CHOSEN if action in decision.chosen_rows[0] else _BAR
            quantiles = [] if decision.quantiles is None else decision.quantiles[0, action].tolist()
            rows.append(_Row(f"Q {self.names[action]}", float(q[action]), quantiles, colour))
        return rows

    @staticmethod
    def _panel_width(decision: Decision) -> int:
        return _NAMES + (_BARS if decision.quantiles is None else _BOXES) + _NUMBERS


def _box(
    draw: ImageDraw.ImageDraw, quantiles: list[float], mean: float, middle: float, colour: str
) -> None:
    """All as places on the canvas. V has only a mean."""
    if quantiles:
        lowest, lower, median, upper, highest = quantiles
        draw.line([lowest, middle, highest, middle], colour, 2)
        draw.rectangle([lower, middle - 7, upper, middle + 7], colour)
        draw.line([median, middle - 7, median, middle + 7], _BACKGROUND)
    draw.ellipse([mean - 3, middle - 3, mean + 3, middle + 3], _TEXT if quantiles else colour)
