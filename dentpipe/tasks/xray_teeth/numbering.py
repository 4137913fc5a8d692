"""FDI numbers for the detections of an X-ray. Each jaw has a permanent and a primary arch."""

from itertools import product

import numpy as np

from dentpipe.teeth.detector import Detections
from dentpipe.teeth.fdi import PERMANENT_ARCH, PRIMARY_OFFSET, Jaw
from dentpipe.teeth.numbering import number_arch

PRIMARY_THRESHOLD = 0.3
"""From this probability a tooth gets a primary number or none, never a permanent one."""
IMPOSSIBLE_LOG_PROBABILITY = -100.0


def number_teeth(detections: Detections) -> tuple[list[int | None], np.ndarray]:
    """Each tooth's number and its probability, with the patient's right on the image's left."""
    numbers: list[int | None] = [None] * len(detections)
    confidence = np.zeros(len(detections))
    p_upper, p_primary = detections.numbers[:, :16].sum(1), detections.primary
    jaws = (Jaw.UPPER, p_upper >= 0.5, p_upper), (Jaw.LOWER, p_upper < 0.5, 1 - p_upper)
    dentitions = (
        (0, p_primary < PRIMARY_THRESHOLD, 1 - p_primary),
        (PRIMARY_OFFSET, p_primary >= PRIMARY_THRESHOLD, p_primary),
    )
    for (jaw, in_jaw, jaw_probability), (offset, in_dentition, dentition_probability) in product(
        jaws, dentitions
    ):
        in_arch = in_jaw & in_dentition
        arch = detections[in_arch]
        log_probabilities = arch.compute_number_log_probabilities(jaw)
        if offset:
            log_probabilities[:, np.array(PERMANENT_ARCH[jaw]) % 10 > 5] = IMPOSSIBLE_LOG_PROBABILITY
        presence = 1 / (1 + np.exp(-12 * (arch.confidence - 0.33)))
        numbering = number_arch(arch.centers[:, 0], log_probabilities, jaw, presence=presence)
        confidence[in_arch] = numbering.confidence * (jaw_probability * dentition_probability)[in_arch]
        for index, fdi in zip(np.flatnonzero(in_arch), numbering.numbers, strict=True):
            numbers[index] = fdi and fdi + offset
    return numbers, confidence
