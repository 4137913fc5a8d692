"""Accumulate the labels of one file on the grid of their scan."""

from dataclasses import dataclass, field
from itertools import product

import numpy as np

from dentpipe.errors import UnusableScanError
from dentpipe.imaging.labels import Labels
from dentpipe.imaging.orientation import get_axis_code, reorder_axes
from dentpipe.imaging.radiograph import Radiograph
from dentpipe.imaging.volume import Volume
from dentpipe.ingestion.schemes import CARIES, UNNUMBERED, LabelScheme
from dentpipe.teeth.fdi import FIRST_UNNUMBERED, PRIMARY_NUMBERS

ALIGNMENT_TOLERANCE = 0.4  # The maximum offset between a label voxel and its scan voxel, in voxels.

type PixelBox = tuple[int, int, int, int]


def build_alignment_error(detail: str, remediation: str = "Export on the scan's grid.") -> UnusableScanError:
    return UnusableScanError(f"The labels are not aligned with their scan: {detail}.", remediation)


@dataclass
class LabelBuilder:
    scan: Volume | Radiograph
    scheme: LabelScheme | None
    orientation: str | None
    """The manifest's orientation override."""
    reorientation: np.ndarray | None
    """From the header's coordinates to the override's; None if the header has no orientation."""
    points: dict[int, tuple[float, float, float]] | None = None
    _masks: dict[str, np.ndarray] = field(default_factory=dict)
    """By label kind, in the source file's orientation."""
    _boxes: dict[int, PixelBox] = field(default_factory=dict)
    _unnumbered: dict[object, int] = field(default_factory=dict)

    @property
    def volume(self) -> Volume:
        if not isinstance(self.scan, Volume):
            raise UnusableScanError("Expected 2D labels for an X-ray; got 3D.", "Check the file name.")
        return self.scan

    @property
    def image_shape(self) -> tuple[int, ...]:
        """The X-ray's (rows, columns) in the source file's orientation, which its labels use."""
        if not isinstance(self.scan, Radiograph):
            raise UnusableScanError("Expected 3D labels for a volume; got 2D.", "Check the file name.")
        return self.scan.to_file_orientation(self.scan.pixels).shape

    def check_image_shape(self, shape: tuple[int, ...]) -> None:
        if shape != self.image_shape:
            raise build_alignment_error(f"expected shape={self.image_shape}, got {shape}")

    def get_mask_value(self, target: int, instance: object) -> int:
        """Return a tooth's mask value. Each unnumbered `instance`, or primary tooth in CBCT, gets its own."""
        if target != UNNUMBERED and not (isinstance(self.scan, Volume) and target in PRIMARY_NUMBERS):
            return max(target, 0)
        return min(self._unnumbered.setdefault(instance, FIRST_UNNUMBERED + len(self._unnumbered)), 255)

    def set_image(self, kind: str, values: np.ndarray) -> None:
        self.check_image_shape(values.shape)
        self._masks[kind] = values

    def add_mask(self, mask: np.ndarray, target: int, instance: object = None) -> None:
        """Label the pixels in the boolean `mask`. An empty mask is a negative label."""
        self.check_image_shape(mask.shape)
        if target == CARIES:
            self._masks["caries"] = mask | self._masks.get("caries", False)
        elif target:
            teeth = self._get_mask("teeth_mask", mask.shape)
            if mask.any():
                teeth[mask] = self.get_mask_value(target, instance)
                rows, columns = np.flatnonzero(mask.any(axis=1)), np.flatnonzero(mask.any(axis=0))
                self.add_box((columns[0], rows[0], columns[-1] + 1, rows[-1] + 1), target)

    def add_box(self, box: PixelBox, target: int) -> None:
        if target == CARIES:
            raise UnusableScanError("Caries is labelled with boxes.", "Label lesions with polygons or masks.")
        if target > 0:
            boxes = np.array([box, self._boxes.get(target, box)])
            self._boxes[target] = (*boxes[:, :2].min(axis=0).tolist(), *boxes[:, 2:].max(axis=0).tolist())

    def add_volume(self, values: Volume, *, allow_cropped: bool, kind: str = "teeth_volume") -> None:
        """Add mask `values`, in any axis order, that cover the scan or, if `allow_cropped`, a block."""
        scan = self.volume
        values = reorder_axes(values, get_axis_code(scan.affine))
        shape = np.array(values.voxels.shape)
        corners = np.array(list(product((0, 1), repeat=3))) * (shape - 1)
        offsets = scan.to_index(values.to_patient(corners)) - corners
        start = np.rint(offsets[0]).astype(int)
        is_inside = (start >= 0).all() and (start + shape <= scan.voxels.shape).all()
        if not allow_cropped and values.voxels.shape != scan.voxels.shape:
            raise build_alignment_error(f"expected shape={scan.voxels.shape}, got {values.voxels.shape}")
        if not is_inside or np.abs(offsets - start).max() > ALIGNMENT_TOLERANCE:
            raise build_alignment_error("their origin, spacing or direction differs")
        block = self._get_mask(kind, scan.voxels.shape)[tuple(map(slice, start, start + shape, strict=True))]
        np.maximum(block, values.voxels, out=block)

    def build_labels(self) -> Labels:
        if isinstance(self.scan, Volume):
            teeth = self._masks.get("teeth_volume")
            volume = None if teeth is None else Volume(teeth, self.scan.affine)
            return Labels.from_dict({**self._masks, "teeth_volume": volume, "points": self.points})
        # The inverse rotation: its `to_file_orientation` makes an array upright.
        inverse_radiograph = Radiograph(
            np.empty(self.image_shape, bool), rotation_count=-self.scan.rotation_count % 4
        )
        masks = {kind: inverse_radiograph.to_file_orientation(mask) for kind, mask in self._masks.items()}
        boxes = {
            fdi: inverse_radiograph.rotate_box_to_file_orientation(box) for fdi, box in self._boxes.items()
        }
        return Labels.from_dict({**masks, "boxes": boxes if boxes or "teeth_mask" in masks else None})

    def _get_mask(self, kind: str, shape: tuple[int, ...]) -> np.ndarray:
        if kind not in self._masks:
            self._masks[kind] = np.zeros(shape, np.uint8)
        return self._masks[kind]
