"""Greedy answers from transformers' own `generate`, one prompt at a time."""

import torch


def generated(reference, tokenizer, prompt, limit):
    """Returns the new tokens, up to the end of the first line that is not blank."""

    def at_end_of_line(ids, scores, **_):
        return torch.tensor(["\n" in tokenizer.decode(ids[0, len(prompt) :], skip_special_tokens=True).lstrip()])

    given = torch.tensor([prompt])
    options = {"max_new_tokens": limit, "do_sample": False, "stopping_criteria": [at_end_of_line]}
    return reference.generate(given, attention_mask=torch.ones_like(given), **options)[0, len(prompt) :].tolist()
