from dentpipe.resources import PRETRAINED_DIRECTORY
from dentpipe.tasks.spec import LabelKind, LazyCallable, MaskExport, Modality, StepSpec, TaskSpec
from dentpipe.tasks.teeth import define_teeth_metrics, define_teeth_step

PANORAMAS_STEP = "panoramas"

TASK = TaskSpec(
    name="cbct-teeth",
    description="Detects, numbers and segments the teeth in a CBCT scan.",
    modality=Modality.CBCT,
    pretrained=(PRETRAINED_DIRECTORY / "cbct-teeth",),
    predictor=LazyCallable(f"{__package__}.model:CbctTeethModel.load"),
    steps=(
        StepSpec(
            name=PANORAMAS_STEP,
            description="For each CBCT scan, a panoramic reconstruction of each jaw along the dental arch.",
            implementation=LazyCallable(f"{__package__}.steps:PanoramasStep"),
            version="2",
            previews=("panorama-upper.png", "panorama-lower.png"),
        ),
        define_teeth_step(f"{__package__}.steps:CbctTeethStep", version="1"),
    ),
    label_kinds=(LabelKind("teeth_volume", "dice"), LabelKind("points", "numbering_f1")),
    metrics=define_teeth_metrics(min_numbering_f1=0.85, min_dice=0.75),
    scorer=LazyCallable(f"{__package__}.scorer:CbctTeethScorer"),
    trainer=LazyCallable(f"{__package__}.trainer:CbctTeethTrainer"),
    check=LazyCallable(f"{__package__}.steps:check_scan"),
    export=MaskExport("teeth", ("seg", "nifti", "stl")),
)
