"""Non-dental images: drawn at random, or cropped from photographs and other scans."""

import string
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
import skimage.data

from dentpipe.imaging.read import read_scan
from dentpipe.imaging.volume import Volume
from dentpipe.tasks.xray_teeth.search import rescale_image

IMAGE_SIZE = 256


def load_negative_images(data_directory: Path) -> list[np.ndarray]:
    """The photographs that ship with scikit-image, and slices and projections of a head and neck CT."""
    paths = sorted(Path(skimage.data.__file__).parent.iterdir())
    photo_paths = (str(path) for path in paths if path.suffix in (".png", ".jpg"))
    images = [np.asarray(cv2.imread(path, cv2.IMREAD_GRAYSCALE)) for path in photo_paths]
    volume = read_scan(data_directory / "cbct/toothless")
    assert isinstance(volume, Volume)
    head = volume.voxels[::2, ::2, ::2].clip(-1000, 1500)
    for axis, length in enumerate(head.shape):
        images += [head.take(length * decile // 10, axis) for decile in (3, 5, 7)]
        images += [slab.mean(axis) for count in (1, 3) for slab in np.array_split(head, count, axis)]
    return [downscale_image(image.astype(np.float32)) for image in images]


def downscale_image(image: np.ndarray) -> np.ndarray:
    return rescale_image(image, np.full(2, min(1, IMAGE_SIZE / max(image.shape))))[0]


def sample_negative_image(images: Sequence[np.ndarray], rng: np.random.Generator) -> np.ndarray:
    """A greyscale image in [0, 1]. Some are blends of two, which makes many images out of few."""
    negative_image = _sample_layer(images, rng)
    if rng.random() < 0.3:
        fraction = rng.uniform(0.2, 0.5)
        negative_image = (1 - fraction) * negative_image + fraction * cv2.resize(
            _sample_layer(images, rng), negative_image.shape[::-1]
        )
    return negative_image


def sample_crop(image: np.ndarray, rng: np.random.Generator, *, min_fraction: float) -> np.ndarray:
    """A window with at least `min_fraction` of each side."""
    size = np.ceil(rng.uniform(min_fraction, 1, 2) * image.shape).astype(int)
    top, left = rng.integers(image.shape - size + 1)
    return image[top : top + size[0], left : left + size[1]]


def _sample_layer(images: Sequence[np.ndarray], rng: np.random.Generator) -> np.ndarray:
    if images and rng.random() < 0.65:
        layer = sample_crop(images[int(rng.integers(len(images)))], rng, min_fraction=0.25)
    else:
        layer = (
            _draw_noise,
            _draw_document,
            _draw_shapes,
            _draw_bones,
            _draw_bones,
            _draw_bones,
            _draw_stripes,
        )[rng.integers(7)](rng)
    layer = cv2.normalize(layer.astype(np.float32), np.zeros(0), 0, 1, cv2.NORM_MINMAX)
    layer = 1 - layer if rng.random() < 0.3 else layer
    return np.ascontiguousarray(np.rot90(layer, int(rng.integers(4))))


def _draw_noise(rng: np.random.Generator) -> np.ndarray:
    grid_sizes = 2 ** rng.integers(1, 9, rng.integers(1, 5))
    layers = (rng.standard_normal((grid_size, grid_size), np.float32) for grid_size in grid_sizes)
    return np.sum(
        [cv2.resize(layer, (IMAGE_SIZE, IMAGE_SIZE), interpolation=cv2.INTER_CUBIC) for layer in layers], 0
    )


def _draw_document(rng: np.random.Generator) -> np.ndarray:
    page = np.full((2 * IMAGE_SIZE, 2 * IMAGE_SIZE), 255, np.uint8)
    size, left, letters = rng.uniform(0.25, 1.3), int(rng.integers(90)), list(string.ascii_letters + " " * 12)
    for y in range(int(rng.integers(20, 150)), int(rng.integers(200, 512)), int(size * rng.uniform(30, 70))):
        line = "".join(rng.choice(letters, int(rng.uniform(5, 28) / size)))
        cv2.putText(page, line, (left, y), cv2.FONT_HERSHEY_SIMPLEX, size, 0)
    return cv2.resize(page, (IMAGE_SIZE, IMAGE_SIZE), interpolation=cv2.INTER_AREA)


def _draw_shapes(rng: np.random.Generator) -> np.ndarray:
    image = np.full((IMAGE_SIZE, IMAGE_SIZE), rng.choice([0, 128, 255]), np.uint8)
    for _ in range(rng.integers(1, 25)):
        start_point, end_point = rng.integers(IMAGE_SIZE, size=(2, 2)).tolist()
        intensity, thickness = int(rng.integers(256)), int(rng.choice([-1, 1, 3]))
        if rng.random() < 0.5:
            cv2.rectangle(image, start_point, end_point, intensity, thickness)
        else:
            cv2.circle(image, start_point, end_point[0] // 4, intensity, thickness)
    return image


def _draw_bones(rng: np.random.Generator) -> np.ndarray:
    """Translucent limbs, ribs and organs, so that looking like an X-ray is not enough."""
    image = np.zeros((IMAGE_SIZE, IMAGE_SIZE), np.float32)
    for _ in range(rng.integers(2, 7)):
        layer = np.zeros((IMAGE_SIZE, IMAGE_SIZE), np.uint8)
        center, step = rng.uniform(40, IMAGE_SIZE - 40, 2), rng.normal(0, 20, 2)
        axes, angle = rng.integers([30, 5], [160, 90]).tolist(), rng.uniform(0, 180)
        thickness = int(rng.choice([-1, -1, 4, 9]))
        for repeat_index in range(1 if thickness < 0 else rng.integers(1, 9)):
            cv2.ellipse(
                layer, (center + repeat_index * step).astype(int).tolist(), axes, angle, 0, 360, 1, thickness
            )
        blur_size = int(rng.integers(2, 14))
        image += rng.uniform(-0.6, 1) * cv2.blur(layer.astype(np.float32), (blur_size, blur_size))
    image = image + image[:, ::-1] if rng.random() < 0.4 else image
    return image + rng.uniform(0, 0.04) * _draw_noise(rng)


def _draw_stripes(rng: np.random.Generator) -> np.ndarray:
    """From a plain gradient to a fine checkerboard."""
    x_wave, y_wave = np.sin(
        np.linspace(0, np.exp(rng.uniform(-2, 5, 2)), IMAGE_SIZE) + rng.uniform(0, 6, 2)
    ).T
    wave_pattern = x_wave * y_wave[:, None]
    return np.sign(wave_pattern) if rng.random() < 0.4 else wave_pattern
