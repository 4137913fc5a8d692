"""Overview image of an X-ray prediction. It shows only the dentition: margins can contain burnt-in names."""

import textwrap
from collections.abc import Container, Sequence
from functools import cache

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

from dentpipe.imaging.radiograph import Radiograph
from dentpipe.teeth.crop import CropTransform
from dentpipe.teeth.fdi import Jaw, get_jaw, is_left, is_primary
from dentpipe.teeth.result import View, XrayTeeth

WIDTH, MAX_HEIGHT, GAP, LINE_HEIGHT = 1280, 720, 16, 22
DISCLAIMER = "A model's output for research and evaluation, not a diagnosis."

type Color = tuple[int, int, int]
BACKGROUND_COLOR, TEXT_COLOR, SECONDARY_COLOR = (16, 19, 24), (236, 239, 244), (150, 160, 175)
TOOTH_COLOR, BADGE_COLOR, LESION_COLOR = (90, 200, 235), (28, 62, 80), (255, 72, 60)
PRIMARY_COLOR, PRIMARY_BADGE_COLOR = (250, 205, 90), (104, 76, 16)

load_font = cache(ImageFont.load_default)


def draw_overview(radiograph: Radiograph, teeth: XrayTeeth) -> np.ndarray:
    """Return a uint8 RGB image of the numbered teeth."""
    return stack_panels(
        teeth, [draw_dentition(*crop_dentition(radiograph, teeth), teeth)] if teeth.teeth else []
    )


def stack_panels(
    teeth: XrayTeeth, panels: Sequence[Image.Image], counts: Sequence[str] = (), notes: Sequence[str] = ()
) -> np.ndarray:
    """Stack `panels` between a header with the tooth count and `counts`, and a footer with all notes."""
    primary_count = sum(is_primary(tooth.label) for tooth in teeth.teeth)
    tooth_count = f"Teeth: {len(teeth.teeth)}" + (f" ({primary_count} primary)" if primary_count else "")
    header = _draw_text(["     ".join([tooth_count, *counts])], 22, TEXT_COLOR)
    lines = [line for note in [*teeth.notes, *notes, DISCLAIMER] for line in textwrap.wrap(note, 160)]
    return np.vstack(
        [np.asarray(panel) for panel in [header, *panels, _draw_text(lines, 15, SECONDARY_COLOR)]]
    )


def crop_dentition(radiograph: Radiograph, teeth: XrayTeeth) -> tuple[np.ndarray, CropTransform]:
    """Return the masked full-size image and the crop around `teeth`, which must not be empty."""
    crop = CropTransform.from_teeth(teeth, margin=0.4)
    return mask_outside_dentition(radiograph.normalize_intensity(), teeth, crop), crop


def mask_outside_dentition(image: np.ndarray, teeth: XrayTeeth, crop: CropTransform) -> np.ndarray:
    """Return `image`, faded to black outside the convex hull of the teeth."""
    labels = crop.crop_labels(teeth.mask)
    background_mask = np.ones_like(labels)
    if labels.any():
        cv2.fillConvexPoly(background_mask, cv2.convexHull(cv2.findNonZero(labels)), 0)
    alpha = (2 - cv2.distanceTransform(background_mask, cv2.DIST_L2, 5) / 11).clip(0, 1)
    masked_image = crop.paste_values(alpha, image.shape)
    masked_image[crop.window] *= image[crop.window]
    return masked_image


def draw_dentition(
    image: np.ndarray,
    crop: CropTransform,
    teeth: XrayTeeth,
    lesion_mask: np.ndarray | None = None,
    flagged_labels: Container[int] = (),
) -> Image.Image:
    """Draw tooth contours, FDI numbers and `lesion_mask`. The numbers of `flagged_labels` are red."""
    side_markers, (rows, columns) = get_side_markers(teeth, crop), image[crop.window].shape
    crop = CropTransform(crop.window, min((WIDTH - 2 * GAP) / columns, MAX_HEIGHT / rows))
    rgb, labels = to_rgb(crop.crop_image(image)), crop.crop_labels(teeth.mask)
    overlay, windows = rgb.copy(), ndimage.find_objects(labels, 255)
    left, badges = (WIDTH - rgb.shape[1]) // 2, []
    for tooth in teeth.teeth:
        if not (window := windows[tooth.label - 1]):
            continue
        mask, offset = labels[window] == tooth.label, (window[1].start, window[0].start)
        draw_contours(overlay, mask, PRIMARY_COLOR if is_primary(tooth.label) else TOOTH_COLOR, offset)
        if tooth.fdi:
            ys, xs = (np.argwhere(mask) + offset[::-1]).T
            # The badge is on the root, away from lesions; at mid-height where a successor overlaps the root.
            from_apex, color = (45, PRIMARY_BADGE_COLOR) if is_primary(tooth.fdi) else (15, BADGE_COLOR)
            percentile = from_apex if get_jaw(tooth.fdi) is Jaw.UPPER else 100 - from_apex
            y = np.percentile(ys, percentile, method="nearest")
            badges.append((tooth.fdi, left + xs[ys == y].mean(), y, color))
    rgb = cv2.addWeighted(rgb, 0.5, overlay, 0.5, 0)
    if lesion_mask is not None:
        mask = crop.crop_image(lesion_mask) > 0.3
        rgb[mask] = 0.6 * rgb[mask] + 0.4 * np.array(LESION_COLOR)
        draw_contours(rgb, mask, LESION_COLOR)

    panel = Image.new("RGB", (WIDTH, len(rgb)), BACKGROUND_COLOR)
    panel.paste(Image.fromarray(rgb), (left, 0))
    draw = ImageDraw.Draw(panel)
    for fdi, x, y, color in badges:
        draw.rounded_rectangle(
            (x - 13, y - 10, x + 13, y + 10), 6, LESION_COLOR if fdi in flagged_labels else color
        )
        draw.text((x, y), str(fdi), TEXT_COLOR, load_font(16), "mm")
    for x, side in zip((left + GAP, WIDTH - left - GAP), side_markers, strict=False):
        draw.text((x, GAP), side, SECONDARY_COLOR, load_font(20), "mm")
    return panel


def get_side_markers(teeth: XrayTeeth, crop: CropTransform) -> str:
    """Return "RL" or "LR" as implied by the FDI numbers, or "" if the sides are unknown."""
    if teeth.view is not View.PANORAMIC or crop.is_transposed:
        return ""
    numbers = [tooth.fdi for tooth in sorted(teeth.teeth, key=lambda tooth: tooth.box[0]) if tooth.fdi]
    side_markers = "".join("L" if is_left(fdi) else "R" for fdi in numbers[:1] + numbers[-1:])
    return side_markers if len(set(side_markers)) == 2 else ""


def to_rgb(image: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(cv2.convertScaleAbs(image, alpha=255), cv2.COLOR_GRAY2RGB)


def draw_contours(rgb: np.ndarray, mask: np.ndarray, color: Color, offset: tuple[int, int] = (0, 0)) -> None:
    contours, _ = cv2.findContours(mask.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_TC89_KCOS)
    cv2.drawContours(rgb, contours, -1, color, 1, cv2.LINE_AA, offset=offset)


def _draw_text(lines: list[str], size: int, color: Color) -> Image.Image:
    panel = Image.new("RGB", (WIDTH, len(lines) * LINE_HEIGHT + 2 * GAP), BACKGROUND_COLOR)
    draw = ImageDraw.Draw(panel)
    for index, line in enumerate(lines):
        draw.text((GAP, GAP + (index + 0.5) * LINE_HEIGHT), line, color, load_font(size), "lm")
    return panel
