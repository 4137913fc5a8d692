"""Overview image of a CBCT prediction: the panorama and the occlusal view of each jaw, with FDI numbers."""

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from dentpipe.imaging.resample import crop_volume, get_bounding_slices
from dentpipe.imaging.threads import map_in_threads
from dentpipe.imaging.volume import Volume, transform_points
from dentpipe.tasks.cbct_teeth.panorama import Panoramas
from dentpipe.teeth.fdi import Jaw, get_jaw
from dentpipe.teeth.result import CbctTeeth, CbctTooth, Tooth
from dentpipe.teeth.trough import PANORAMA_SIZE, Trough

ZOOM = 3
HEIGHT = ZOOM * PANORAMA_SIZE[1]
OCCLUSAL_WIDTH_MM = 92
POSITION_COLORS = [
    (245, 110, 100),
    (250, 175, 70),
    (235, 220, 90),
    (120, 210, 120),
    (80, 205, 205),
    (105, 160, 250),
    (185, 135, 245),
    (240, 130, 195),
]
UNNUMBERED_COLOR, TEXT_COLOR = (190, 190, 190), (236, 239, 244)

ToothPoints = tuple[CbctTooth, np.ndarray]
"""A tooth and the LPS coordinates of its voxels."""


def draw_overview(panoramas: Panoramas, teeth: CbctTeeth) -> np.ndarray:
    """Return a uint8 RGB image, with the patient's right on the left of every panel."""

    def draw_row(jaw: Jaw) -> np.ndarray:
        jaw_teeth = (tooth for tooth in teeth.teeth if infer_jaw(panoramas, tooth) is jaw)
        tooth_points = [
            (tooth, points) for tooth in jaw_teeth if len(points := _sample_tooth_points(teeth.mask, tooth))
        ]
        trough = panoramas.troughs[jaw]
        return np.hstack(
            [
                _draw_panorama(panoramas.images[jaw], trough, tooth_points),
                _draw_occlusal_view(trough, tooth_points),
            ]
        )

    return np.vstack(map_in_threads(draw_row, Jaw))


def _sample_tooth_points(mask: Volume, tooth: CbctTooth) -> np.ndarray:
    corner_offsets = 0.7 * tooth.length_mm * (2 * np.indices((2, 2, 2)).reshape(3, -1).T - 1)
    cropped_mask = crop_volume(mask, get_bounding_slices(mask, tooth.centroid_mm + corner_offsets))
    strides = np.maximum(0.51 // mask.spacing, 1).astype(int)
    indices = np.argwhere(
        cropped_mask.voxels[tuple(slice(None, None, step) for step in strides)] == tooth.label
    )
    return cropped_mask.to_patient(indices * strides)


def infer_jaw(panoramas: Panoramas, tooth: CbctTooth) -> Jaw:
    if tooth.fdi:
        return get_jaw(tooth.fdi)
    height = panoramas.troughs[Jaw.UPPER].to_arch_coordinates(np.array(tooth.centroid_mm))[2]
    return min(Jaw, key=lambda jaw: abs(panoramas.troughs[jaw].level - height))


def get_tooth_color(tooth: Tooth) -> tuple[int, int, int]:
    return POSITION_COLORS[tooth.fdi % 10 - 1] if tooth.fdi else UNNUMBERED_COLOR


def _draw_panorama(panorama: np.ndarray, trough: Trough, tooth_points: list[ToothPoints]) -> np.ndarray:
    size = (ZOOM * PANORAMA_SIZE[0], HEIGHT)
    panel = np.dstack([cv2.resize(panorama, size, interpolation=cv2.INTER_CUBIC)] * 3)
    captions = [
        (16, 16, "R", TEXT_COLOR),
        (size[0] - 16, 16, "L", TEXT_COLOR),
        (40, HEIGHT - 16, f"{trough.jaw} jaw", TEXT_COLOR),
    ]
    for tooth, points in tooth_points:
        mask = (
            cv2.GaussianBlur(cv2.resize(trough.project_points(points).astype(np.float32), size), (0, 0), 2)
            > 0.55
        )
        if not mask.any():
            continue
        contours, _ = cv2.findContours(mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_TC89_KCOS)
        cv2.drawContours(panel, contours, -1, get_tooth_color(tooth), 1, cv2.LINE_AA)
        x, y, width, height = cv2.boundingRect(mask.view(np.uint8))
        caption_y = y + height + 11 if trough.jaw is Jaw.UPPER else y - 11
        captions.append(
            (
                x + width // 2,
                min(max(caption_y, 9), HEIGHT - 9),
                str(tooth.fdi or "?"),
                get_tooth_color(tooth),
            )
        )
    image = Image.fromarray(panel)
    for x, y, text, color in captions:
        ImageDraw.Draw(image).text(
            (x, y), text, color, ImageFont.load_default(15), "mm", stroke_width=2, stroke_fill="black"
        )
    return np.asarray(image)


def _draw_occlusal_view(trough: Trough, tooth_points: list[ToothPoints]) -> np.ndarray:
    """Render the crowns as a shaded height map."""
    side_length = 2 * OCCLUSAL_WIDTH_MM
    height, colors = (
        np.zeros((side_length, side_length), np.float32),
        np.zeros((side_length, side_length, 3), np.float32),
    )
    for tooth, points in tooth_points:
        x, y, z = transform_points(np.linalg.inv(trough.frame), points).T
        indices = tuple(
            np.clip(2 * axis + OCCLUSAL_WIDTH_MM, 0, side_length - 1).astype(int) for axis in (y, x)
        )
        tooth_height = np.zeros_like(height)
        np.maximum.at(tooth_height, indices, 50 + (z - trough.level) * (-1 if trough.jaw is Jaw.UPPER else 1))
        tooth_height[:] = cv2.morphologyEx(tooth_height, cv2.MORPH_CLOSE, np.ones((2, 2)))
        colors[tooth_height > height] = get_tooth_color(tooth)
        height = np.maximum(height, tooth_height)
    gradient_y, gradient_x = np.gradient(2 * cv2.GaussianBlur(height, (0, 0), 0.8))
    shading = (0.85 + 0.35 * (gradient_y + gradient_x)) / np.sqrt(1 + gradient_y**2 + gradient_x**2)
    shaded_colors = colors * np.clip(0.35 + 0.7 * shading, 0.2, 1)[..., None]
    return cv2.resize(shaded_colors, (HEIGHT, HEIGHT)).astype(np.uint8)
