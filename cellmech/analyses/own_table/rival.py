"""The asked cell against one rival: choosing it, and patching every head between the two."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import torch
from jaxtyping import Float
from torch import Tensor

from cellmech.analyses.own_table.answer import Cell, as_written
from cellmech.engine.edits import replace_heads
from cellmech.engine.readouts import checked
from cellmech.engine.runner import Runner
from cellmech.engine.sweeps import Contrast, baselines, sweep
from cellmech.engine.trace import CACHE, EVERYTHING, Run, Trace
from cellmech.errors import Excluded
from cellmech.tables.names import fold
from cellmech.tasks.lookup import Lookup
from cellmech.tasks.pairs import Pair
from cellmech.tasks.tokens import common_length

# What follows the demonstration's answer. With it, "12" and "120" still differ in a token.
ENDING = "\n\nTable:"
# So many of a prompt's last characters are enough to tokenise an answer as the whole prompt would.
TAIL = 32


@dataclass(frozen=True)
class Reading:
    """A reading is a lookup that has been run. `trace` begins with its prompt, and saves every later run that work."""

    runner: Runner
    example: Lookup
    trace: Trace

    @cached_property
    def _tail(self) -> str:
        return self.runner.encoder.encode(self.example.prompt).text[-TAIL:]

    def _around_an_answer(self) -> tuple[str, str]:
        """Return what stands before an answer and after it. In a user's prompt, it may be a whole turn of a chat."""
        prompt = self.example.prompt
        if "demonstration" in prompt.spans:
            return " ", ENDING
        if prompt.chat:
            return "", self.runner.encoder.tokenizer.eos_token or "\n"
        return "" if prompt[-1].isspace() else " ", "\n"

    def spoken(self, cell: Cell, ended: bool = True) -> str:
        """Return the text that would follow the prompt if the model answered with this cell."""
        text, (opening, ending) = as_written(self.example, cell).strip(), self._around_an_answer()
        if not ended:
            ending = ""
        # Outside the table a special token's spelling would become that token, so stop just short of one.
        for token in self.runner.encoder.tokenizer.added_tokens_decoder.values():
            if token.special and token.content in text:
                text, ending = text[: text.index(token.content) + len(token.content) - 1], ""
        if not text:
            return ending or "\n"
        return f"{opening}{text}{ending}"

    def _forced(self, text: str) -> tuple[tuple[int, ...], Float[Tensor, "token vocab"]]:
        """Return the tokens of `text` after the prompt, and the log-probabilities from which each is drawn."""
        encoder, adapter, prompt = self.runner.encoder, self.runner.adapter, self.example.prompt
        ids = encoder.encode(prompt, text).ids
        # The text may fuse with the prompt's last token, so that token is always scored too.
        start = len(encoder.encode(prompt)) - 1
        (trace,) = self.runner.run(
            [Run(ids, base=self.trace, keep=CACHE | {"residual"}, answered=len(ids) - start - 1)]
        )
        logits = checked.lens(adapter, trace["residual", adapter.n_layers][start - 1 : -1])
        return ids[start:], logits.log_softmax(-1).cpu()

    def probability(self) -> float:
        """Return the probability that the answer begins with the asked cell's text."""
        ids, chances = self._forced(self.spoken(self.example.cell, ended=False))
        given = int(ids[0] == self.runner.encoder.encode(self.example.prompt).ids[-1])
        return float(chances[range(len(ids)), ids][given:].double().sum().exp())

    def strongest_rival(self) -> Cell:
        """Find the cell that the model is likeliest to write up to and including the first token at which it leaves
        the right answer. First tokens alone would not do: many tokenizers begin all numbers alike.
        """
        table, target, encoder = self.example.table, self.example.cell, self.runner.encoder
        ids, chances = self._forced(self.spoken(target))
        reached = [0.0, *chances[range(len(ids)), ids].cumsum(0).tolist()]
        right = encoder.encode(self._tail, self.spoken(target)).ids
        scores = {}
        for cell in product(range(len(table.rows)), table.value_columns):
            text = table.rows[cell[0]][cell[1]]
            if fold(text) in ("", fold(self.example.answers[0])):
                continue
            try:
                other = encoder.encode(self._tail, self.spoken(cell)).ids
            except Excluded:
                continue
            fork = common_length(right, other)
            step = fork - len(right) + len(ids)
            if fork < len(other) and 0 <= step < len(ids):
                score = reached[step] + float(chances[step, other[fork]])
                scores[cell] = (score, cell[1] == target[1], cell[0] == target[0])
        if not scores:
            raise Excluded("no other cell holds a different value")
        return max(scores, key=scores.__getitem__)

    def contrast(self, rival: Cell) -> Contrast:
        """Set the asked cell against a rival. The corrupt run has the same question, and the two values exchanged
        wherever they stand.

        Asking about the rival instead would hide the heads behind a wrong answer: they read the rival
        under both questions, so patching them would change nothing.
        """
        example, table = self.example, self.example.table
        right, other = example.answers[0], table.rows[rival[0]][rival[1]]
        trade = {right.strip(): other, other.strip(): right}

        def traded(column: int, text: str) -> str:
            return text if column == table.key else trade.get(text.strip(), text)

        rows = [[traded(column, text) for column, text in enumerate(row)] for row in table.rows]
        exchanged = replace(example, table=replace(table, rows=rows))
        pair = Pair(example.prompt, exchanged.prompt, self.spoken(example.cell), self.spoken(rival))
        encoded = pair.encode(self.runner.encoder)
        runs = [Run(side.ids, base=self.trace, keep=EVERYTHING) for side in (encoded.clean, encoded.corrupt)]
        clean, corrupt = self.runner.run(runs)
        return Contrast(encoded, clean, corrupt, "noise")


def head_pushes(runner: Runner, contrast: Contrast) -> tuple[Float[Tensor, "layer head"], list[float]]:
    """Return how far the right cell's lead falls when a head's last output comes from the corrupt run, in logits; and
    that lead in the clean and the corrupt run.
    """
    clean, patches = contrast.clean, []
    for layer in range(runner.adapter.n_layers):
        # In half precision even a patch that changes nothing moves the logits, so one is each layer's zero.
        unchanged = [replace_heads(layer, [0], [len(clean) - 1], clean["z", layer][-1:])]
        patches += [unchanged, *contrast.head_patches(layer)]
    (leads,) = sweep(runner, [contrast], [patches])
    leads = leads.view(runner.adapter.n_layers, -1)
    ran = torch.tensor([bool(edits) for edits in patches]).view_as(leads)
    return ((leads[:, :1] - leads) * ran)[:, 1:], baselines(runner, contrast).tolist()
