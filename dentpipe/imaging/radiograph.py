"""A 2D X-ray with its acquisition metadata."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Radiograph:
    """An upright X-ray. `pixels` is (rows, columns), uint8 or uint16; higher values are denser."""

    pixels: np.ndarray
    spacing: tuple[float, float] | None = None
    """Row and column spacing in mm, if known."""
    mirrored: bool | None = None
    """False if the patient's right is on the image's left (the standard view); None if unknown."""
    intraoral: bool | None = None
    """None if unknown."""
    rotation_count: int = 0
    """The counterclockwise 90° rotations from the file's orientation to upright."""

    def to_file_orientation(self, upright: np.ndarray) -> np.ndarray:
        """Rotate an `upright` array of this image's shape to the source file's orientation."""
        return np.rot90(upright, -self.rotation_count)

    def rotate_box_to_file_orientation(self, box: tuple[int, int, int, int]) -> tuple[int, int, int, int]:
        """Rotate an upright (x0, y0, x1, y1) `box` to the source file's orientation."""
        (x0, y0, x1, y1), (height, width) = box, self.pixels.shape
        for _ in range(self.rotation_count):
            x0, y0, x1, y1, height, width = height - y1, x0, height - y0, x1, width, height
        return x0, y0, x1, y1

    def normalize_intensity(self) -> np.ndarray:
        """Return the pixels as float32, with percentiles 0.1 and 99.9 mapped to 0 and 1, and clipped."""
        sample = self.pixels[::4, ::4]
        # Burnt-in text and borders use the dtype's maximum, which can be far above the measured values.
        unsaturated_values = sample[sample < sample.max()]
        if unsaturated_values.size and unsaturated_values.max() < sample.max() / 2:
            sample = unsaturated_values
        low, high = np.percentile(sample, [0.1, 99.9]).tolist()
        image = np.subtract(self.pixels, low, dtype=np.float32)
        image /= max(high - low, 1.0)
        return image.clip(0, 1, out=image)
