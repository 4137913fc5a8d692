from dentpipe.resources import PRETRAINED_DIRECTORY
from dentpipe.tasks.spec import (
    OVERVIEW_FILENAME,
    LabelKind,
    LazyCallable,
    MaskClass,
    MaskExport,
    Metric,
    Modality,
    StepSpec,
    Table,
    TaskSpec,
)

CARIES_STEP = "caries_masks"
LESION_COLUMNS = {
    "fdi": "integer",
    "tooth_label": "integer",
    "confidence": "double",
    "box": "integer[]",
    "area_px": "integer",
    "area_mm2": "double",
    "tooth_share": "double",
}

TASK = TaskSpec(
    name="caries",
    description="Segments caries in a dental X-ray and assigns each lesion to a tooth.",
    modality=Modality.XRAY,
    upstream=("xray-teeth",),
    pretrained=(PRETRAINED_DIRECTORY / "caries", PRETRAINED_DIRECTORY / "caries-fcm"),
    predictor=LazyCallable(f"{__package__}.model:load_caries_model"),
    steps=(
        StepSpec(
            name=CARIES_STEP,
            description="For each X-ray, the caries lesions and the tooth of each.",
            implementation=LazyCallable(f"{__package__}.steps:CariesStep"),
            table=Table("lesions", LESION_COLUMNS),
            previews=(OVERVIEW_FILENAME,),
        ),
    ),
    label_kinds=(LabelKind("caries", "caries_dice"),),
    metrics=(
        Metric("caries_dice", "Dice", 0.2),
        Metric("caries_tooth_f1", "F1 of carious teeth"),
        Metric("caries_lesion_sensitivity", "Lesion sensitivity"),
        Metric("caries_false_marks", "False positives per scan"),
    ),
    scorer=LazyCallable(f"{__package__}.scorer:CariesScorer"),
    trainer=LazyCallable(f"{__package__}.trainer:CariesTrainer"),
    accepts_imagenet=True,
    check=LazyCallable(f"{__package__}.steps:check_scan"),
    export=MaskExport(
        "caries", ("seg", "png"), {1: MaskClass("Caries", "80967001", "Dental caries", (1, 0.15, 0.15))}
    ),
)
