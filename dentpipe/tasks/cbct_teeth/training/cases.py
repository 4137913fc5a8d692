"""A labelled CBCT scan and the training targets derived from its labels."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage

from dentpipe.errors import DentpipeError
from dentpipe.imaging.resample import build_grid_affine, crop_volume, downsample_volume
from dentpipe.imaging.volume import Volume
from dentpipe.tasks.cbct_teeth.coarse import COARSE_SPACING, fit_occlusal_frame
from dentpipe.teeth.fdi import PERMANENT_NUMBERS, Jaw, get_jaw, is_left
from dentpipe.teeth.intensity import IntensityNormalizer, estimate_normalizer
from dentpipe.teeth.trough import Trough, fit_troughs

CORE_DEPTH_MM = 1.0


@dataclass(frozen=True, eq=False)
class LabelledTooth:
    label: int
    mask: Volume
    """Boolean, cropped to the bounding box with one voxel of padding."""

    @property
    def points(self) -> np.ndarray:
        return self.mask.to_patient(np.argwhere(self.mask.voxels))

    @cached_property
    def center(self) -> np.ndarray:
        return self.points.mean(0)


@dataclass(frozen=True, eq=False)
class CbctCase:
    scan: Volume
    labels: Volume
    """On the grid of `scan`: FDI numbers, and FIRST_UNNUMBERED and above for unnumbered teeth."""
    mouth_center: np.ndarray | None = None
    """In LPS. Defaults to the mean tooth center, so it is required for a case with few teeth."""

    @cached_property
    def teeth(self) -> list[LabelledTooth]:
        teeth = []
        for label, box in enumerate(ndimage.find_objects(self.labels.voxels), 1):
            if box:
                cropped_labels = crop_volume(self.labels, box)
                mask = Volume(
                    np.pad(cropped_labels.voxels == label, 1),
                    cropped_labels.affine @ build_grid_affine([-1] * 3, 1),
                )
                teeth.append(LabelledTooth(label, mask))
        return teeth

    def find_nearest_fdi(self, tooth: LabelledTooth) -> int:
        """Return the FDI number of `tooth` or of the nearest numbered tooth, which gives jaw and side."""
        numbered_teeth = [other for other in self.teeth if other.label in PERMANENT_NUMBERS]
        if not numbered_teeth:
            raise DentpipeError("A CBCT label volume has teeth, but none with an FDI number.")
        return min(numbered_teeth, key=lambda other: float(np.linalg.norm(other.center - tooth.center))).label

    def list_jaw_teeth(self, jaw: Jaw) -> list[LabelledTooth]:
        return [tooth for tooth in self.teeth if get_jaw(self.find_nearest_fdi(tooth)) is jaw]

    def is_left(self, tooth: LabelledTooth) -> bool:
        return is_left(self.find_nearest_fdi(tooth))

    @cached_property
    def center(self) -> np.ndarray:
        return (
            np.mean([tooth.center for tooth in self.teeth], axis=0)
            if self.mouth_center is None
            else self.mouth_center
        )

    @cached_property
    def coarse_scan(self) -> Volume:
        downsampled_scan = downsample_volume(self.scan, COARSE_SPACING)
        return Volume(downsampled_scan.voxels.astype(np.float16), downsampled_scan.affine)

    @cached_property
    def normalizer(self) -> IntensityNormalizer:
        normalizer = estimate_normalizer(self.scan)
        if normalizer is None:
            raise DentpipeError("A training scan has constant intensity.")
        teeth = self.scan.voxels[::2, ::2, ::2][self.labels.voxels[::2, ::2, ::2] > 0]
        return normalizer.calibrate_dentine(normalizer.normalize_values(teeth)) if teeth.size else normalizer

    @cached_property
    def troughs(self) -> dict[Jaw, Trough]:
        points, left = {}, {}
        for jaw in Jaw:
            rows = [
                np.insert(tooth.points[::40], 3, self.is_left(tooth), axis=1)
                for tooth in self.list_jaw_teeth(jaw)
            ]
            table = np.concatenate([np.zeros((0, 4)), *rows])
            points[jaw], left[jaw] = table[:, :3], table[:, 3]
        return fit_troughs(fit_occlusal_frame(list(points.values())), points, left)

    @cached_property
    def coarse_targets(self) -> list[Volume]:
        """Occupancy of upper teeth, lower teeth, cores and left teeth at `COARSE_SPACING`."""
        if not self.teeth:
            return []
        labels = crop_volume(self.labels, ndimage.find_objects((self.labels.voxels > 0).view(np.uint8))[0])
        cores = np.zeros(labels.voxels.shape, bool)
        for label, box in enumerate(ndimage.find_objects(labels.voxels), 1):
            if box:
                depth = ndimage.distance_transform_edt(np.pad(labels.voxels[box] == label, 1), labels.spacing)
                cores[box] |= depth[1:-1, 1:-1, 1:-1] > CORE_DEPTH_MM + labels.spacing.min() / 2
        tooth_groups = [*map(self.list_jaw_teeth, Jaw), filter(self.is_left, self.teeth)]
        upper, lower, left = (
            np.isin(labels.voxels, np.array([tooth.label for tooth in group], int), kind="table")
            for group in tooth_groups
        )
        affine = labels.affine @ build_grid_affine([-4] * 3, 1)
        fractions = [
            downsample_volume(Volume(np.pad(mask, 4), affine), COARSE_SPACING)
            for mask in (upper, lower, cores, left)
        ]
        return [Volume(fraction.voxels.astype(np.float16), fraction.affine) for fraction in fractions]
