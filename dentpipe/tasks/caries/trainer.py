"""The adapter from labelled scans to the training code of the pretrained model."""

from dataclasses import dataclass
from typing import Any

from safetensors import SafetensorError

from dentpipe.errors import DentpipeError, UnusableScanError
from dentpipe.networks.resnet import IMAGENET_REPOSITORY
from dentpipe.tasks.base import StepInputs, Trainer, TrainingInputs
from dentpipe.tasks.caries.network import CariesNetwork
from dentpipe.tasks.caries.training.calibration import calibrate_model
from dentpipe.tasks.caries.training.examples import CariesExample, build_example
from dentpipe.tasks.caries.training.train import train_caries
from dentpipe.tasks.caries.unet import UNetCariesModel
from dentpipe.tasks.teeth import TEETH_STEP
from dentpipe.teeth.crop import CropTransform


@dataclass
class CariesTrainer(Trainer):
    STEP_SECONDS = (0.48,)
    SCRATCH_LEARNING_RATE = 2e-3
    TUNES_ON_VALIDATION = True

    def __post_init__(self) -> None:
        self._settings = self._create_model().settings  # Validates `imagenet_path` before any scan is read.

    def build_example(self, inputs: StepInputs, labels: Any) -> CariesExample:
        teeth, image = inputs[TEETH_STEP], inputs.scan.normalize_intensity()
        if not teeth.teeth:
            raise UnusableScanError("The tooth model detected no teeth.", "")
        crop = self._settings[teeth.view].adjust_crop(CropTransform.from_teeth(teeth), image.shape)
        return build_example(image, teeth.view, crop, labels.caries)

    def fit(self, data: TrainingInputs) -> None:
        model = self._create_model()
        train_caries(model.network, data.train, data.schedule, data.checkpoint_directory / "network")
        calibrate_model(model, list(data.validation)).save(data.output_directory, data.training_hashes)

    def _create_model(self) -> UNetCariesModel:
        if not self.from_scratch:
            return UNetCariesModel.load(self.start_directory)
        network = CariesNetwork()
        if self.imagenet_path:
            try:
                network.encoder.load_imagenet(self.imagenet_path)
            except (SafetensorError, KeyError, RuntimeError):  # fmt: skip
                raise DentpipeError(
                    f"--imagenet is not the model.safetensors of {IMAGENET_REPOSITORY}."
                ) from None
        return UNetCariesModel(network)
