"""The images on a patient page: a JPEG of the dentition only, and contours to overlay as SVG."""

import base64
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

import cv2
import numpy as np
from scipy import ndimage

from dentpipe.export.dentition import MARGIN_MM
from dentpipe.export.mesh import extract_surface
from dentpipe.imaging.radiograph import Radiograph
from dentpipe.imaging.resample import build_grid_affine, crop_volume, get_bounding_slices
from dentpipe.imaging.volume import Volume, transform_points
from dentpipe.pipeline.outputs import load_output
from dentpipe.pipeline.reviews import get_label_map
from dentpipe.pipeline.status import ScanStatus
from dentpipe.tasks.cbct_teeth.overview import get_tooth_color, infer_jaw
from dentpipe.tasks.cbct_teeth.panorama import Panoramas
from dentpipe.tasks.cbct_teeth.spec import PANORAMAS_STEP
from dentpipe.tasks.teeth import TEETH_STEP
from dentpipe.teeth.crop import CropTransform
from dentpipe.teeth.fdi import Jaw, get_jaw
from dentpipe.teeth.overview import get_side_markers, mask_outside_dentition
from dentpipe.teeth.result import CbctTeeth, Tooth

MAX_WIDTH, MAX_HEIGHT = 1400, 800
VOXEL_MM, SLICE_ZOOM = 0.4, 2
PLANES = {"axial": (2, "RL"), "coronal": (1, "RL"), "sagittal": (0, "AP")}
"""Each plane's normal axis, and the orientation markers of its left and right edges."""


@dataclass(frozen=True)
class ToothContour:
    label: int
    name: str
    color: str
    svg_path: str
    x: int
    y: int


@dataclass(frozen=True)
class RenderedImage:
    title: str
    pixels: np.ndarray
    """(height, width) uint8."""
    side_markers: str
    teeth: list[ToothContour]
    overlays: dict[str, str] = field(default_factory=dict)
    """An SVG path for each further mask, by name."""

    def encode_data_url(self) -> str:
        jpeg = cv2.imencode(".jpg", self.pixels, [cv2.IMWRITE_JPEG_QUALITY, 88])[1]
        return f"data:image/jpeg;base64,{base64.b64encode(jpeg.tobytes()).decode()}"


def render_xray(status: ScanStatus, masks: dict[str, np.ndarray]) -> RenderedImage:
    """Render an X-ray that has teeth, with the upright `masks` as overlays."""
    scan, teeth = status.scan.load(), load_output(status.results[TEETH_STEP], get_label_map(status))
    assert isinstance(scan, Radiograph)
    crop = CropTransform.from_teeth(teeth, margin=0.4)
    image, markers = (
        mask_outside_dentition(scan.normalize_intensity(), teeth, crop),
        get_side_markers(teeth, crop),
    )
    height, width = image[crop.window].shape
    crop = CropTransform(crop.window, min(MAX_WIDTH / width, MAX_HEIGHT / height))
    labels = crop.crop_labels(teeth.mask)
    contours = _trace_teeth([(tooth, labels == tooth.label) for tooth in teeth.teeth], label_roots=True)
    overlays = {name: _trace_mask(crop.crop_image(mask > 0) > 0.3) for name, mask in masks.items()}
    pixels = cv2.convertScaleAbs(crop.crop_image(image), alpha=255)
    return RenderedImage("X-ray", pixels, markers, contours, overlays)


@dataclass(frozen=True)
class CbctViewer:
    """The bounding box of a scan's teeth, aligned with the occlusal plane. Its axes are LPS."""

    cache_key: tuple[object, ...]
    status: ScanStatus = field(compare=False)

    @cached_property
    def panoramas(self) -> Panoramas:
        return load_output(self.status.results[PANORAMAS_STEP])

    @cached_property
    def teeth(self) -> CbctTeeth:
        prediction = load_output(self.status.results[TEETH_STEP], get_label_map(self.status))
        centers, frame = (
            np.array([t.centroid_mm for t in prediction.teeth]),
            self.panoramas.segmentation.frame,
        )
        radius_mm = 0.7 * max(tooth.length_mm for tooth in prediction.teeth)
        corners = np.concatenate([centers - radius_mm, centers + radius_mm])
        mask = crop_volume(prediction.mask, get_bounding_slices(prediction.mask, corners))
        points = mask.to_patient(2 * np.argwhere(mask.voxels[::2, ::2, ::2]))
        points = transform_points(np.linalg.inv(frame), points)
        affine = frame @ build_grid_affine(points.min(0) - MARGIN_MM, VOXEL_MM)
        shape = tuple(((np.ptp(points, axis=0) + 2 * MARGIN_MM) / VOXEL_MM).astype(int))
        labels = ndimage.affine_transform(mask.voxels, np.linalg.inv(mask.affine) @ affine, 0, shape, order=0)
        return CbctTeeth(Volume(labels, affine), prediction.teeth, prediction.notes)

    @cached_property
    def voxels(self) -> np.ndarray:
        scan, mask, normalizer = (
            self.status.scan.load(),
            self.teeth.mask,
            self.panoramas.segmentation.normalizer,
        )
        assert isinstance(scan, Volume)
        intensity = normalizer.resample_normalized(scan, mask.affine, mask.voxels.shape).voxels
        return (np.clip((intensity + 0.4) / 2.3, 0, 1) * 255).astype(np.uint8)

    @cached_property
    def tooth_boxes(self) -> list[tuple[Any, tuple[slice, ...]]]:
        boxes = ndimage.find_objects(self.teeth.mask.voxels, 255)
        return [(tooth, box) for tooth in self.teeth.teeth if (box := boxes[tooth.label - 1])]

    @cached_property
    def panorama_images(self) -> list[RenderedImage]:
        images = []
        for jaw, trough in self.panoramas.troughs.items():
            pixels = cv2.resize(self.panoramas.images[jaw], None, fx=2, fy=2, interpolation=cv2.INTER_CUBIC)
            masks = []
            for tooth, box in self.tooth_boxes:
                if infer_jaw(self.panoramas, tooth) is jaw:
                    labels = crop_volume(self.teeth.mask, box)
                    mask = trough.project_points(labels.to_patient(np.argwhere(labels.voxels == tooth.label)))
                    masks.append((tooth, _upsample_mask(mask, pixels.shape)))
            contours = _trace_teeth(masks, label_roots=True)
            images.append(RenderedImage(f"{jaw.capitalize()} jaw", pixels, "RL", contours))
        return images

    def list_planes(self) -> list[dict[str, Any]]:
        """Return each plane's last slice index, and the index of its slice with the largest tooth area."""
        areas = {
            name: np.count_nonzero(self.teeth.mask.voxels, tuple({0, 1, 2} - {axis}))
            for name, (axis, _) in PLANES.items()
        }
        return [{"name": name, "max_index": len(a) - 1, "index": a.argmax()} for name, a in areas.items()]

    def render_slice(self, plane: str, index: int) -> RenderedImage:
        axis, markers = PLANES[plane]
        pixels, labels = (v.take(index, axis, mode="clip").T for v in (self.voxels, self.teeth.mask.voxels))
        if plane != "axial":
            pixels, labels = pixels[::-1], labels[::-1]
        pixels = cv2.resize(pixels, None, fx=SLICE_ZOOM, fy=SLICE_ZOOM, interpolation=cv2.INTER_CUBIC)
        teeth = [tooth for tooth in self.teeth.teeth if tooth.label in labels]
        masks = [(tooth, _upsample_mask(labels == tooth.label, pixels.shape)) for tooth in teeth]
        return RenderedImage(f"{plane.capitalize()} slice", pixels, markers, _trace_teeth(masks))

    def build_meshes(self) -> list[dict[str, Any]]:
        """Return a Plotly `mesh3d` trace for each tooth."""
        labels, traces = Volume(self.teeth.mask.voxels, build_grid_affine([0, 0, 0], VOXEL_MM)), []
        for tooth, box in self.tooth_boxes:
            vertices, faces = extract_surface(labels, tooth.label, box, step=2)
            style = {"name": _format_name(tooth), "color": _format_color(tooth), "hoverinfo": "name"}
            columns = [*vertices.T.round(2).tolist(), *faces.T.tolist()]
            traces.append({"type": "mesh3d"} | style | dict(zip("xyzijk", columns, strict=True)))
        return traces


def open_cbct_viewer(status: ScanStatus) -> CbctViewer | None:
    """Return a viewer, cached between slice requests, or None unless `status` is a CBCT scan with teeth."""
    teeth = status.results.get(TEETH_STEP)
    if not (PANORAMAS_STEP in status.results and teeth and teeth.is_done and teeth.read_summary()["teeth"]):
        return None
    return _get_cached_viewer(CbctViewer((teeth.directory, *sorted(get_label_map(status).items())), status))


@lru_cache(maxsize=4)
def _get_cached_viewer(viewer: CbctViewer) -> CbctViewer:
    return viewer


def _trace_teeth(masks: list[tuple[Any, np.ndarray]], *, label_roots: bool = False) -> list[ToothContour]:
    """With `label_roots`, put each number on the root, where it covers no lesion; otherwise at the center."""
    contours = []
    for tooth, mask in masks:
        left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
        if width:
            y_ratio = (0.2 if get_jaw(tooth.fdi) is Jaw.UPPER else 0.8) if label_roots and tooth.fdi else 0.5
            y = top + int(y_ratio * height)
            x = np.flatnonzero(mask[y]).mean() if mask[y].any() else left + width / 2
            name, color = _format_name(tooth), _format_color(tooth)
            contours.append(ToothContour(tooth.label, name, color, _trace_mask(mask), int(x), y))
    return contours


def _upsample_mask(mask: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    blurred_mask = cv2.GaussianBlur(mask.astype(np.float32), (0, 0), 0.7)
    return cv2.resize(blurred_mask, shape[::-1], interpolation=cv2.INTER_LINEAR) > 0.5


def _trace_mask(mask: np.ndarray) -> str:
    """Return the contours of a boolean `mask` as an SVG path."""
    contours, _ = cv2.findContours(mask.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)
    polygons = (cv2.approxPolyDP(contour, 0.8, True).ravel() for contour in contours)
    return "".join(f"M{' '.join(map(str, polygon))}Z" for polygon in polygons)


def _format_name(tooth: Tooth) -> str:
    return str(tooth.fdi or f"?{tooth.label - 100}")


def _format_color(tooth: Tooth) -> str:
    return "#{:02x}{:02x}{:02x}".format(*get_tooth_color(tooth))
