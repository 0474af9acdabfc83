"""Generated questions, answered by plain transformers."""

import torch

import cellmech as cm
from cellmech.engine.backends.models import encoder_for
from cellmech.tasks.questions import Limits, pose

LIMITS = Limits(answer=3, reasoning=4)
QUESTIONS = cm.generate(3, rows=(2, 3), columns=(2, 3), seed=5)
CLOSE = {"rtol": 1e-3, "atol": 1e-4}


class Plain:
    """Greedy decoding by whole passes of plain transformers, with segments found from the text alone."""

    def __init__(self, model, reference, question, reasoning=False):
        posed, encoder = pose(question, reasoning=reasoning, limits=LIMITS), encoder_for(model)
        self.tokens = encoder.encode(posed.prompt)
        ids = list(self.tokens.ids)
        for _ in range(posed.limit):
            self.output = reference(torch.tensor([ids]), output_attentions=True, output_hidden_states=True)
            ids.append(int(self.output.logits[0, -1].argmax()))
            text = encoder.decode(ids[len(self.tokens) :])
            if ids[-1] == 1 or (not reasoning and "\n" in text.lstrip()):
                break
        self.ids, self.steps = ids[:-1], slice(len(self.tokens) - 1, None)
        self.weights = torch.cat(self.output.attentions)[:, :, self.steps].numpy()

    def keys(self, label):
        start, end = self.tokens.text.spans[label]
        return [at for at, (left, right) in enumerate(self.tokens.offsets) if left < end and right > start]

    def ratio(self, label):
        on_prompt = self.weights[..., : len(self.tokens)].sum(-1)
        return (self.weights[..., self.keys(label)].sum(-1) / on_prompt).mean((1, 2))


def captured(reference, ids, modules):
    """What each module was given and what it returned, in one pass."""
    seen = []
    handles = [m.register_forward_hook(lambda _, given, out: seen.append((given, out))) for m in modules]
    reference(torch.tensor([ids]))
    for handle in handles:
        handle.remove()
    return seen
