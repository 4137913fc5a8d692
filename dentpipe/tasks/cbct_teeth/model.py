"""The `cbct-teeth` model: four networks that are trained, stored and promoted together."""

from functools import partial
from pathlib import Path

from torch import Tensor, nn

from dentpipe.imaging.volume import Volume
from dentpipe.networks.bundle import load_weights
from dentpipe.networks.runtime import limit_blas_threads
from dentpipe.tasks.cbct_teeth.candidates import ToothCandidate, find_candidates
from dentpipe.tasks.cbct_teeth.classification import ToothClassification, classify_candidates
from dentpipe.tasks.cbct_teeth.coarse import CoarseSegmenter, segment_dentition
from dentpipe.tasks.cbct_teeth.panorama import Panoramas, reconstruct_panoramas
from dentpipe.tasks.cbct_teeth.paste import paste_teeth
from dentpipe.tasks.cbct_teeth.roi import RoiSegmenter, segment_rois
from dentpipe.teeth.detector import Detector
from dentpipe.teeth.fdi import Jaw
from dentpipe.teeth.result import CbctTeeth
from dentpipe.teeth.segmenter import Segmenter

WEIGHT_PREFIXES = {"coarse_segmenter.": "surveyor.", "roi_segmenter.": "outliner."}
"""Attribute name -> key prefix in `weights.safetensors`."""


class CbctTeethModel(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.coarse_segmenter = CoarseSegmenter()
        self.detector = Detector(3)
        self.segmenter = Segmenter(3)
        self.roi_segmenter = RoiSegmenter()
        to_attributes = {stored_prefix: attribute for attribute, stored_prefix in WEIGHT_PREFIXES.items()}
        self.register_state_dict_post_hook(lambda _, state, *args: _rename_keys(state, WEIGHT_PREFIXES))
        self.register_load_state_dict_pre_hook(lambda _, state, *args: _rename_keys(state, to_attributes))

    @classmethod
    def load(cls, directory: Path) -> CbctTeethModel:
        model = cls()
        load_weights(directory, model)
        return model

    @limit_blas_threads
    def compute_panoramas(self, scan: Volume, trust_orientation: bool = False) -> Panoramas:
        """Reconstruct the panorama of each jaw.

        Raises UnusableScanError if `scan` has no jaws, or is misoriented and `trust_orientation` is false.
        """
        return reconstruct_panoramas(
            scan, segment_dentition(self.coarse_segmenter, scan, trust_orientation=trust_orientation)
        )

    @limit_blas_threads
    def predict_teeth(self, scan: Volume, panoramas: Panoramas) -> CbctTeeth:
        normalizer = panoramas.segmentation.normalizer
        segment_function = partial(segment_rois, self.roi_segmenter, scan, normalizer)
        teeth: list[tuple[ToothCandidate, ToothClassification]] = []
        notes: list[str] = []
        for jaw in Jaw:
            candidates = find_candidates(self.detector, self.segmenter, segment_function, panoramas, jaw)
            classifications, jaw_notes = classify_candidates(candidates, panoramas, jaw)
            teeth += zip(candidates, classifications, strict=True)
            notes += jaw_notes
        return CbctTeeth(*paste_teeth(scan, normalizer, teeth), list(dict.fromkeys(notes)))


def _rename_keys(state: dict[str, Tensor], prefixes: dict[str, str]) -> None:
    for old_prefix, new_prefix in prefixes.items():
        for key in [key for key in state if key.startswith(old_prefix)]:
            state[new_prefix + key.removeprefix(old_prefix)] = state.pop(key)
