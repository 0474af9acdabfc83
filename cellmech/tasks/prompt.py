"""Prompts, and how they pass through a chat template."""

import re
from collections.abc import Mapping
from typing import Any

from jinja2 import TemplateError

from cellmech.errors import ModelError
from cellmech.tables.marked import Label, Marked, Span, Writer

# Private-use characters, which a template passes through untouched.
_PLACEHOLDERS = {"system": "\ue000", "user": "\ue001"}


class Prompt(Marked):
    """What a model is asked. With `chat`, its `"system"` and `"user"` spans become turns of the model's
    chat template, and the text after `"user"` opens the assistant's reply.
    """

    chat: bool

    def __new__(cls, text: str, spans: Mapping[Label, Span] | None = None, chat: bool = False) -> "Prompt":
        prompt = str.__new__(cls, text)
        prompt.spans, prompt.chat = dict(spans or {}), chat
        return prompt

    @classmethod
    def of(cls, text: str) -> "Prompt":
        """Return `text` as a prompt. One that is a prompt already keeps its spans."""
        return text if isinstance(text, Prompt) else cls(text)

    def inserted(self, at: int, text: str) -> "Prompt":
        """Return a copy with `text` inserted before character `at`.

        Spans that start there or later move along, and a span around that place grows.
        """
        moved = {}
        for label, (start, end) in self.spans.items():
            if start >= at:
                moved[label] = Span(start + len(text), end + len(text))
            elif end > at:
                moved[label] = Span(start, end + len(text))
            else:
                moved[label] = Span(start, end)
        return Prompt(self[:at] + text + self[at:], moved, self.chat)


def _skeleton(tokenizer: Any, turns: Mapping[str, str]) -> str:
    """Render the chat template around some turns, up to where the assistant's reply starts."""
    messages = [{"role": role, "content": content} for role, content in turns.items()]
    return tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True, enable_thinking=False)


def chat_support(tokenizer: Any) -> str:
    """Say how turns reach this model: `"chat"`, `"chat without a system role"` or `"plain text"`."""
    if not tokenizer.chat_template:
        return "plain text"
    try:
        has_system = _PLACEHOLDERS["system"] in _skeleton(tokenizer, _PLACEHOLDERS)
    except TemplateError:
        has_system = False
    return "chat" if has_system else "chat without a system role"


def apply_chat_template(tokenizer: Any, prompt: Prompt) -> Marked:
    """Put the prompt inside the model's template, and move every span to where its text then lies.

    The template is rendered around placeholders, so it never sees, trims or interprets the user's text.
    """
    system, user = _PLACEHOLDERS.values()
    turns = {"user": user}
    if "system" in prompt.spans:
        turns = _PLACEHOLDERS if chat_support(tokenizer) == "chat" else {"user": f"{system}\n\n{user}"}
    out, roles = Writer(), {mark: role for role, mark in _PLACEHOLDERS.items()}
    pieces = re.split(f"([{system}{user}])", _skeleton(tokenizer, turns))
    if pieces.count(user) != 1:
        raise ModelError("This model's chat template does not write the user's turn exactly once.")
    for number, piece in enumerate(pieces):
        if piece in roles:
            out.write(prompt.between(*prompt.spans[roles[piece]]))
        else:
            out.write(piece, ("template", number))
    out.write(prompt[prompt.spans["user"].end :].lstrip("\n"))
    return out.finish()
