from dentpipe.resources import PRETRAINED_DIRECTORY
from dentpipe.tasks.spec import LabelKind, LazyCallable, MaskExport, Modality, TaskSpec
from dentpipe.tasks.teeth import define_teeth_metrics, define_teeth_step

TASK = TaskSpec(
    name="xray-teeth",
    description="Detects, numbers and segments the teeth in a dental X-ray.",
    modality=Modality.XRAY,
    pretrained=(PRETRAINED_DIRECTORY / "xray-teeth",),
    predictor=LazyCallable(f"{__package__}.model:XrayTeethModel.load"),
    steps=(define_teeth_step(f"{__package__}.steps:XrayTeethStep", version="1"),),
    label_kinds=(LabelKind("teeth_mask", "dice"), LabelKind("boxes", "numbering_f1")),
    metrics=define_teeth_metrics(min_numbering_f1=0.8, min_dice=0.65),
    scorer=LazyCallable(f"{__package__}.scorer:XrayTeethScorer"),
    trainer=LazyCallable(f"{__package__}.trainer:XrayTeethTrainer"),
    check=LazyCallable(f"{__package__}.steps:check_scan"),
    export=MaskExport("teeth", ("seg", "png")),
)
