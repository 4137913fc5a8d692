"""The declarations that the CBCT and X-ray tooth tasks share."""

from dentpipe.tasks.spec import OVERVIEW_FILENAME, LazyCallable, Metric, StepSpec, Table

TEETH_STEP = "tooth_predictions"
TEETH_COLUMNS = {
    "fdi": "integer",
    "label": "integer",
    "type": "varchar",
    "confidence": "double",
    "box": "integer[]",
    "centroid_mm": "double[]",
    "volume_mm3": "double",
    "length_mm": "double",
    "metal": "boolean",
}


def define_teeth_step(implementation: str, version: str) -> StepSpec:
    return StepSpec(
        name=TEETH_STEP,
        description="Every tooth of each scan, numbered and segmented.",
        implementation=LazyCallable(implementation),
        version=version,
        table=Table("teeth", TEETH_COLUMNS),
        previews=(OVERVIEW_FILENAME,),
    )


def define_teeth_metrics(min_numbering_f1: float, min_dice: float) -> tuple[Metric, ...]:
    return (
        Metric("numbering_f1", "Numbering F1", min_numbering_f1),
        Metric("dice", "Dice", min_dice),
        Metric("average_precision", "Average precision"),
        Metric("hd95_mm", "HD95, mm"),
    )
