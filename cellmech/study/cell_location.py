"""CL's analyses as steps of a study."""

from cellmech.analyses.answers import measure_accuracy
from cellmech.study.steps import Step

STEPS = [
    Step(
        "accuracy",
        "Can the model find a cell?",
        lambda context: measure_accuracy(context.model, context.examples),
    )
]
