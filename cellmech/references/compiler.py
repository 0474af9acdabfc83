"""From a wiring to the weights of a stock Llama."""

from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Float

from cellmech.errors import InputError
from cellmech.hashing import fraction
from cellmech.references.vocabulary import NAME_WIDTH, WORD_WIDTH, token_features, token_ids, values
from cellmech.references.wiring import ONE, Features, Match, Sum, Turning, Unit, WiredHead, WiredUnits, Wiring

LAYERS, HEADS, HEAD_WIDTH, UNITS, CONTEXT = 9, 4, 32, 72, 2048
WIDTH, PLANES = HEADS * HEAD_WIDTH, HEAD_WIDTH // 2
# Each rotary plane turns a hundredth as fast as the one before, so from the fifth on they stand still.
ROPE_THETA = 100.0**PLANES
_STILL = [plane + half for plane in range(4, PLANES) for half in (0, PLANES)]

SURE = 20.0
"""A lead in attention scores that leaves the loser nothing. SiLU is as good as ReLU this far from 0, too."""

# The constant outweighs all else in the stream, so RMSNorm only rescales. Squares are stored small to keep it so.
_CONSTANT, _SQUARE_SCALE = 2048.0, 1 / 32
# A head's output is large and its projection small, so that a ridge penalty does not hide a small share from a probe.
_VALUE_SCALE = 1024.0
_ANSWER_LOGIT = 20.0
_WIDTHS = dict.fromkeys(("name", "row name", "column name", "line code", "tally", "accent"), NAME_WIDTH)
_WIDTHS |= dict.fromkeys(("word", "answer"), WORD_WIDTH)
_IDLE = WiredHead("idle", 0, "Rests on the first token.", (Match(ONE, {"first": 1}, 10 * SURE),), ())

Weights = dict[str, Float[np.ndarray, "..."]]


def frequency(plane: int) -> float:
    """The angle by which RoPE turns a plane for each token."""
    return ROPE_THETA ** (-plane / PLANES)


def _embedded(wiring: Wiring) -> Iterator[Features]:
    """Yield the features that each token starts with, in the order of the tokens' numbers."""
    for text, features in token_features().items():
        for embedding in wiring.embeddings:
            features = features | embedding(text)
        yield features


class Stream:
    """Where each of a wiring's features lies in the residual stream, and at what scale."""

    def __init__(self, wiring: Wiring) -> None:
        names = {name for features in _embedded(wiring) for name in features}
        names.update(ONE, *(part.writes for part in wiring.parts))
        self.places: dict[str, slice] = {}
        start = 0
        for name in sorted(names):
            self.places[name] = slice(start, start + _WIDTHS.get(name, 1))
            start = self.places[name].stop
        _check_room("dimensions in the residual stream", start, WIDTH)

    def _rows(self, name: str) -> tuple[Float[np.ndarray, "part width"], float]:
        if name not in self.places:
            raise InputError(f"The wiring reads {name!r}, which nothing writes; add the part that does.")
        scale = _SQUARE_SCALE if name.endswith(" squared") else 1.0
        return np.eye(WIDTH)[self.places[name]], _CONSTANT if name == "one" else scale

    def read(self, features: Sum) -> Float[np.ndarray, "part width"]:
        """The matrix that takes a residual vector to this sum."""
        total = np.zeros((1, WIDTH))
        for name, weight in features.items():
            rows, scale = self._rows(name)
            total = total + rows * weight / scale
        return total

    def write(self, name: str) -> Float[np.ndarray, "part width"]:
        """The residual vector for each unit of a feature's parts."""
        rows, scale = self._rows(name)
        return rows * scale


def _check_room(what: str, needed: int, room: int) -> None:
    if needed > room:
        raise InputError(f"The wiring needs {needed} {what}, and there is room for {room}; leave out a part.")


def _padded(rows: Sequence[np.ndarray], count: int, what: str) -> Float[np.ndarray, "row width"]:
    stacked = np.concatenate([np.zeros((0, WIDTH)), *rows])
    _check_room(what, len(stacked), count)
    return np.pad(stacked, ((0, count - len(stacked)), (0, 0)))


def _head(stream: Stream, head: WiredHead) -> Weights:
    """One head's rows of each projection, those of the output transposed."""
    query, key = np.zeros((2, HEAD_WIDTH, WIDTH))
    matches = [score for score in head.scores if isinstance(score, Match)]
    room = len(_STILL), "still dimensions in one head"
    query[_STILL] = _padded([stream.read(match.query) * match.gain for match in matches], *room)
    key[_STILL] = _padded([stream.read(match.key) for match in matches], *room)
    for score in head.scores:
        if isinstance(score, Turning):
            pair = [score.plane, score.plane + PLANES]
            query[pair] = np.concatenate([stream.read(part) for part in score.query])
            key[pair] = np.concatenate([stream.read(part) for part in score.key])
    value = _padded([stream.read(copy.source) for copy in head.copies], HEAD_WIDTH, "value dimensions")
    output = _padded([stream.write(copy.target) for copy in head.copies], HEAD_WIDTH, "value dimensions")
    return {"q": query * HEAD_WIDTH**0.5, "k": key, "v": value * _VALUE_SCALE, "o": output / _VALUE_SCALE}


def _attention(stream: Stream, heads: list[WiredHead]) -> Weights:
    _check_room("heads in one layer", len(heads), HEADS)
    each = [_head(stream, head) for head in heads + [_IDLE] * (HEADS - len(heads))]
    joined = {port: np.concatenate([head[port] for head in each]) for port in "qkvo"}
    return {f"self_attn.{port}_proj": rows.T if port == "o" else rows for port, rows in joined.items()}


def _neurons(stream: Stream, unit: Unit) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """The gate, value and output of each neuron. A unit whose value is a code takes one for each of its parts."""
    gate, value = stream.read(unit.gate), stream.read(unit.value)
    for part in range(len(value)):
        output = np.zeros((1, WIDTH))
        for name, amount in unit.writes.items():
            rows = stream.write(name) if len(value) == 1 else stream.write(name)[[part]]
            output += np.atleast_1d(amount) @ rows
        yield gate * SURE, value[[part]], output / SURE


def _mlp(stream: Stream, groups: list[WiredUnits]) -> Weights:
    neurons = [neuron for group in groups for unit in group.units for neuron in _neurons(stream, unit)]
    gate, up, down = (_padded([neuron[at] for neuron in neurons], UNITS, "units in one MLP") for at in range(3))
    return {"mlp.gate_proj": gate, "mlp.up_proj": up, "mlp.down_proj": down.T}


def _embedding(stream: Stream, wiring: Wiring, size: int) -> Float[np.ndarray, "token width"]:
    embedding = np.repeat(stream.write("one"), size, axis=0)
    for number, features in enumerate(_embedded(wiring)):
        for name, value in features.items():
            embedding[number, stream.places[name]] = value
    return embedding


def _unembedding(stream: Stream, size: int) -> Float[np.ndarray, "token width"]:
    """A word's logit is its likeness to the answer. After a value, a line break or a comma outbids every word."""
    ids, features, answer = token_ids(), token_features(), stream.read({"answer": 1 / WORD_WIDTH})
    unembedding = np.zeros((size, WIDTH))
    for word in values():
        # Some words are slightly louder than others, so that rounding never decides between two.
        loudness = 1 + fraction("loudness", word) / 20
        unembedding[ids[f" {word}"]] = loudness * features[word]["word"] @ answer
    unembedding[ids["\n"]] = stream.read({"is value": 2})[0]
    unembedding[ids[","]] = stream.read({"more": 3})[0]
    return unembedding * _ANSWER_LOGIT


def compile_weights(wiring: Wiring, vocabulary_size: int) -> Weights:
    """The state of a Llama that works as the wiring says."""
    stream = Stream(wiring)
    norm = np.full(WIDTH, _CONSTANT / WIDTH**0.5)
    weights = {
        "model.embed_tokens": _embedding(stream, wiring, vocabulary_size),
        "model.norm": norm,
        "lm_head": _unembedding(stream, vocabulary_size),
    }
    for layer in range(LAYERS):
        own = [part for part in wiring.parts if part.layer == layer]
        block = {"input_layernorm": norm, "post_attention_layernorm": norm}
        block |= _attention(stream, [part for part in own if isinstance(part, WiredHead)])
        block |= _mlp(stream, [part for part in own if isinstance(part, WiredUnits)])
        weights |= {f"model.layers.{layer}.{name}": weight for name, weight in block.items()}
    return {f"{name}.weight": weight for name, weight in weights.items()}
