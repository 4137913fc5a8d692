"""Overview image of a caries prediction: the dentition with its lesions, and a close-up of each lesion."""

from itertools import batched

import cv2
import numpy as np
from PIL import Image, ImageDraw

from dentpipe.imaging.radiograph import Radiograph
from dentpipe.tasks.caries.result import Caries, Lesion
from dentpipe.teeth import overview
from dentpipe.teeth.crop import estimate_molar_width
from dentpipe.teeth.overview import GAP, LINE_HEIGHT, SECONDARY_COLOR, TEXT_COLOR, WIDTH, load_font
from dentpipe.teeth.result import XrayTeeth

MAX_CLOSE_UPS, CLOSE_UPS_PER_ROW = 12, 6
TILE_SIZE = (WIDTH - GAP) // CLOSE_UPS_PER_ROW - GAP


def draw_overview(radiograph: Radiograph, teeth: XrayTeeth, caries: Caries) -> np.ndarray:
    """Return a uint8 RGB image."""
    panels, notes = [], list(caries.notes)
    if teeth.teeth:
        image, crop = overview.crop_dentition(radiograph, teeth)
        carious_labels = {lesion.tooth_label for lesion in caries.lesions}
        panels.append(overview.draw_dentition(image, crop, teeth, caries.mask, carious_labels))
        for row in batched(caries.lesions[:MAX_CLOSE_UPS], CLOSE_UPS_PER_ROW, strict=False):
            panels.append(_draw_row(image, caries.mask, row, 0.7 * estimate_molar_width(teeth)))
    if len(caries.lesions) > MAX_CLOSE_UPS:
        notes.insert(0, f"Close-ups show the {MAX_CLOSE_UPS} most confident lesions.")
    return overview.stack_panels(teeth, panels, [f"Suspected lesions: {len(caries.lesions)}"], notes)


def _draw_row(image: np.ndarray, mask: np.ndarray, lesions: tuple[Lesion, ...], radius: float) -> Image.Image:
    panel = Image.new("RGB", (WIDTH, GAP + TILE_SIZE + 2 * LINE_HEIGHT + 6), overview.BACKGROUND_COLOR)
    draw, font = ImageDraw.Draw(panel), load_font(14)
    for index, lesion in enumerate(lesions):
        x, y = GAP + index * (TILE_SIZE + GAP), GAP + TILE_SIZE + 6
        panel.paste(Image.fromarray(_draw_close_up(image, mask, lesion, radius)), (x, GAP))
        area = f"{lesion.area_px} px" if lesion.area_mm2 is None else f"{lesion.area_mm2:.1f} sq mm"
        draw.text((x, y), f"Tooth {lesion.fdi}" if lesion.fdi else "No number", TEXT_COLOR, load_font(16))
        draw.text((x + TILE_SIZE, y + 2), f"confidence {lesion.confidence:.2f}", SECONDARY_COLOR, font, "ra")
        draw.text((x, y + LINE_HEIGHT), f"{area}, {lesion.tooth_share:.1%} of tooth", SECONDARY_COLOR, font)
    return panel


def _draw_close_up(image: np.ndarray, mask: np.ndarray, lesion: Lesion, radius: float) -> np.ndarray:
    """Draw the lesion as a contour, so that its pixels stay visible."""
    x0, y0, x1, y1 = lesion.box
    zoom = TILE_SIZE / max(2 * radius, 1.3 * (x1 - x0), 1.3 * (y1 - y0))
    shift = (TILE_SIZE - zoom * np.array([x0 + x1 - 1, y0 + y1 - 1])) / 2
    to_tile, size = np.column_stack([zoom * np.eye(2), shift]), (TILE_SIZE, TILE_SIZE)
    tile = overview.to_rgb(cv2.warpAffine(image, to_tile, size))
    lesion_mask = np.zeros(mask.shape, np.uint8)
    lesion_mask[y0:y1, x0:x1][mask[y0:y1, x0:x1]] = 255
    overview.draw_contours(tile, cv2.warpAffine(lesion_mask, to_tile, size) > 127, overview.LESION_COLOR)
    return tile
