"""The learned method: a network's probability map, thresholded into lesions."""

from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import expit, logit

from dentpipe.imaging.radiograph import Radiograph
from dentpipe.networks.bundle import load_weights, read_config, save_bundle
from dentpipe.tasks.caries.lesions import iter_regions
from dentpipe.tasks.caries.network import CariesNetwork, predict_probabilities
from dentpipe.teeth.crop import CropTransform
from dentpipe.teeth.result import View, XrayTeeth

VIEW_KEYS = {View.PANORAMIC: "whole", View.PARTIAL: "part", View.INTRAORAL: "intraoral"}
"""The keys of `thresholds` in config.json. Without an `intraoral` entry, `part` serves for it."""


@dataclass(frozen=True)
class ViewSettings:
    """How one view is preprocessed, and how its probability map becomes lesions."""

    outline: float = 0.4
    """The probability at which a region's contour is drawn."""
    confidence: float = 0.7
    """The minimum confidence of a lesion."""
    calibration: tuple[float, ...] | None = None
    """Logistic weights of `compute_region_features`, then the bias. Without them, confidence is the peak."""
    flip_count: int = 4
    image_size: int | None = None
    """If set, the whole image is resized to the area of this square. Otherwise the teeth set the crop."""

    def adjust_crop(self, crop: CropTransform, shape: tuple[int, ...]) -> CropTransform:
        if self.image_size is None:
            return crop
        return replace(crop, window=np.s_[:, :], scale=self.image_size / np.sqrt(np.prod(shape)))

    def filter_probabilities(self, probabilities: np.ndarray, scale: float = 1) -> np.ndarray:
        """The confidence inside lesions and 0 elsewhere. `scale` is working pixels per map pixel."""
        confidence_map = np.zeros_like(probabilities)
        for pixels in iter_regions(probabilities >= self.outline):
            confidence = probabilities[pixels]
            if self.calibration:
                confidence = expit(np.dot([*compute_region_features(confidence, scale), 1], self.calibration))
            if confidence.max() >= self.confidence:
                confidence_map[pixels] = confidence
        return confidence_map


def compute_region_features(probabilities: np.ndarray, scale: float = 1) -> tuple[float, float]:
    """The peak logit of a region's pixels, and the logarithm of its area in working pixels."""
    return float(logit(probabilities.max().clip(1e-4, 1 - 1e-4))), float(
        np.log1p(len(probabilities) * scale**2)
    )


@dataclass(frozen=True)
class UNetCariesModel:
    NAME: ClassVar = "learned"

    network: CariesNetwork
    settings: dict[View, ViewSettings] = field(default_factory=lambda: dict.fromkeys(View, ViewSettings()))

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        """The model that `config` describes, with random weights."""
        network, entries = CariesNetwork(config.get("auxiliary_classes", ())), config["thresholds"]
        settings = {
            view: ViewSettings(**entries.get(key, entries["part"])) for view, key in VIEW_KEYS.items()
        }
        return cls(network, settings)

    @classmethod
    def load(cls, directory: Path) -> Self:
        model = cls.from_config(read_config(directory))
        load_weights(directory, model.network)
        return model

    def save(self, directory: Path, trained_on: list[str]) -> None:
        config = {
            "model": "caries",
            "method": self.NAME,
            "auxiliary_classes": self.network.auxiliary_classes,
            "thresholds": {VIEW_KEYS[view]: asdict(settings) for view, settings in self.settings.items()},
            "trained_on": trained_on,
        }
        save_bundle(directory, config, self.network)

    @property
    def has_intraoral_settings(self) -> bool:
        return self.settings[View.INTRAORAL].image_size is not None

    def predict_probabilities(self, image: np.ndarray, view: View) -> np.ndarray:
        """The probability map of an `image` at the working scale."""
        flip_count = self.settings[view].flip_count
        return predict_probabilities(
            self.network, image, is_panoramic=view is View.PANORAMIC, flip_count=flip_count
        )

    def predict_confidence(
        self, radiograph: Radiograph, teeth: XrayTeeth, crop: CropTransform
    ) -> tuple[np.ndarray, dict[str, Any]]:
        settings, shape = self.settings[teeth.view], radiograph.pixels.shape
        crop = settings.adjust_crop(crop, shape)
        probabilities = self.predict_probabilities(
            crop.crop_image(radiograph.normalize_intensity()), teeth.view
        )
        confidence_map = settings.filter_probabilities(crop.paste_values(probabilities, shape), crop.scale)
        return confidence_map, {"method": self.NAME}
