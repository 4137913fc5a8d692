"""The adapter from labelled scans to the training code of the pretrained model."""

import tempfile
from functools import cached_property

import numpy as np

from dentpipe.errors import DentpipeError, UnusableScanError
from dentpipe.imaging.labels import Labels
from dentpipe.imaging.volume import Volume
from dentpipe.networks.bundle import read_config, save_bundle
from dentpipe.tasks.base import StepInputs, Trainer, TrainingInputs
from dentpipe.tasks.cbct_teeth.model import CbctTeethModel
from dentpipe.tasks.cbct_teeth.training.cases import CbctCase
from dentpipe.tasks.cbct_teeth.training.pseudo_labels import create_pseudo_labels
from dentpipe.tasks.cbct_teeth.training.train import train_cbct_teeth
from dentpipe.teeth.fdi import PERMANENT_NUMBERS
from dentpipe.training.sample_cache import CacheWindow


class CbctTeethTrainer(Trainer):
    STEP_SECONDS = (0.92, 0.5, 0.21, 0.19)
    FINE_TUNING_LEARNING_RATE = 5e-4
    CACHE_WINDOW = CacheWindow(initial_size=8, max_size=64, step_interval=4)
    MAX_VALIDATION_SCANS = 20

    def build_example(self, inputs: StepInputs, labels: Labels) -> CbctCase:
        if (ground_truth := labels.teeth_volume) is None:
            try:
                ground_truth = create_pseudo_labels(self._teacher, inputs.scan, labels.points or {}).labels
            except DentpipeError:
                raise UnusableScanError("Not every labelled point is in a predicted tooth.", "") from None
        case = CbctCase(self._memory_map(inputs.scan), self._memory_map(ground_truth))
        if not any(tooth.label in PERMANENT_NUMBERS for tooth in case.teeth):
            raise UnusableScanError("The labels contain no numbered tooth.", "")
        return case

    def fit(self, data: TrainingInputs) -> None:
        model = CbctTeethModel() if self.from_scratch else CbctTeethModel.load(self.start_directory)
        train_cbct_teeth(model, data.train, data.schedule, data.checkpoint_directory)
        config = read_config(self.start_directory) | {"trained_on": data.training_hashes}
        save_bundle(data.output_directory, config, model)

    @cached_property
    def _teacher(self) -> CbctTeethModel:
        return CbctTeethModel.load(self.start_directory)

    def _memory_map(self, volume: Volume) -> Volume:
        """Map `volume` from an unlinked file, which saves memory and leaves no copy after a crash."""
        with tempfile.TemporaryFile(dir=self.temp_directory) as file:
            volume.voxels.tofile(file)
            mapped_voxels = np.memmap(file, volume.voxels.dtype, "c", shape=volume.voxels.shape)
        return Volume(np.asarray(mapped_voxels), volume.affine)
