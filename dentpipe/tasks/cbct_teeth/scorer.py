from dentpipe.evaluation.detection import Match
from dentpipe.evaluation.score import Score
from dentpipe.evaluation.teeth import match_volume, score_points, score_volume
from dentpipe.imaging.labels import Labels
from dentpipe.tasks.base import StepInputs, Summary
from dentpipe.tasks.teeth import TEETH_STEP
from dentpipe.tasks.teeth_base import TeethScorer, has_missing_teeth


class CbctTeethScorer(TeethScorer):
    def score(self, inputs: StepInputs, labels: Labels) -> tuple[list[Score], list[Match]]:
        teeth = inputs[TEETH_STEP]
        if labels.teeth_volume is None:
            return score_points(teeth, labels.points or {}), []
        return score_volume(teeth, labels.teeth_volume), match_volume(teeth, labels.teeth_volume)

    def get_subgroups(self, inputs: StepInputs, summary: Summary, scores: list[Score]) -> dict[str, bool]:
        has_metal = any(tooth["metal"] for tooth in summary["teeth"])
        return {"metal": has_metal, "missing teeth": has_missing_teeth(summary, scores)}
