"""Faces drawn on a picture."""

from collections.abc import Sequence
from typing import Any

import cv2

from eyestream.tracks.schema import Face

# RGB that stands out on skin. None is for a model without states.
STATE_COLOURS = {
    "open": (0, 230, 160),
    "closed": (0, 90, 255),
    "hidden": (255, 0, 130),
    None: (0, 230, 160),
}
_WHITE, _BLACK = (255, 255, 255), (0, 0, 0)
# OpenCV takes sub-pixel positions as whole numbers with this many bits of fraction.
_SHIFT = 4


def draw_faces(rgb: Any, faces: Sequence[Face], ids: bool = True) -> None:
    """Draw each face's box and id, and a ring around each pupil in its state's colour."""
    unit = max(1.0, min(rgb.shape[:2]) / 480)
    line = round(unit)
    for face in faces:
        x, y, w, h = face.box
        cv2.rectangle(rgb, _point(x, y), _point(x + w, y + h), _WHITE, line, cv2.LINE_AA, _SHIFT)
        radius = round(max(3.0, 0.11 * face.interocular_distance) * 2**_SHIFT)
        eyes = sorted((face.left, face.right))
        for eye in eyes:
            centre, colour = _point(eye.x, eye.y), STATE_COLOURS.get(eye.state, _WHITE)
            cv2.circle(rgb, centre, radius, colour, 2 * line, cv2.LINE_AA, _SHIFT)
            cv2.circle(rgb, centre, line << _SHIFT, colour, cv2.FILLED, cv2.LINE_AA, _SHIFT)
        states = " / ".join(dict.fromkeys(eye.state for eye in eyes if eye.state))
        draw_label(rgb, f"{face.id}  {states}".strip() if ids else states or "face", x, y, unit)


def draw_label(rgb: Any, text: str, x: float, y: float, unit: float = 1.0) -> None:
    """White text on black, above (x, y) and kept inside the picture."""
    font, scale, line = cv2.FONT_HERSHEY_SIMPLEX, 0.5 * unit, round(unit)
    (width, height), below = cv2.getTextSize(text, font, scale, line)
    left = max(0, min(round(x), rgb.shape[1] - width - 6))
    bottom = max(height + below + 4, min(round(y), rgb.shape[0]))
    top_left = (left, bottom - height - below - 4)
    cv2.rectangle(rgb, top_left, (left + width + 6, bottom), _BLACK, cv2.FILLED)
    cv2.putText(rgb, text, (left + 3, bottom - below - 1), font, scale, _WHITE, line, cv2.LINE_AA)


def _point(x: float, y: float) -> tuple[int, int]:
    """OpenCV puts a pixel's centre at whole numbers."""
    return round((x - 0.5) * 2**_SHIFT), round((y - 0.5) * 2**_SHIFT)
