"""The trained networks in compiled form: from a query to a weight for each stored row."""

import math

import numpy as np
from numpy.typing import NDArray

from streamcp.jit.compiler import inlined, kernel
from streamcp.jit.nodes import allocate, free_tree
from streamcp.jit.pointers import Pointer, Struct, ints, singles, words
from streamcp.kernels.mapped_cosines import KEY_SIZE, cosine_room, mapped_cosines
from streamcp.kernels.topk import select_top
from streamcp.methods.base.keys import text_key
from streamcp.methods.rarecp.model import Model
from streamcp.methods.rarecp.situation import STATISTICS


class Packed(Struct):
    """The head of the plan's parameters. The fields from `covariate_keys` on say where their arrays start."""

    standardised: float
    neighbours: float
    temperature: float
    even_share: float
    experts: float
    units: float
    width: float
    series_count: float
    covariate_keys: float
    series_keys: float
    centre: float
    gain: float
    teachers: float
    hidden: float
    hidden_bias: float
    identity: float
    output: float
    gate: float


def pack(model: Model, neighbours: int) -> NDArray[np.float64]:
    arrays = [
        np.array([text_key(name) for name in model.covariates]),
        np.array([text_key(name) for name in model.trained]),
        *(np.ravel(model.weights[name]) for name in model.shapes()),
    ]
    sizes = model.experts, model.hidden, model.width, len(model.trained)
    starts = np.cumsum([Packed.WORDS, *map(len, arrays[:-1])])
    settings = model.standardised, neighbours, model.temperature, model.even_share
    head = np.array([*settings, *sizes, *starts], dtype=np.float64)
    return np.concatenate([head, *arrays])


@inlined
def array_at(model: Packed, start: float) -> Pointer:
    return words(model) + int(start)


@inlined
def find_identity(model: Packed, series_key: float) -> int:
    """The series' place among those trained on, or -1."""
    for place in range(int(model.series_count)):
        if array_at(model, model.series_keys)[place] == series_key:
            return place
    return -1


@inlined
def standardise(model: Packed, context: Pointer) -> None:
    centre, gain = array_at(model, model.centre), array_at(model, model.gain)
    for feature in range(int(model.width)):
        context[feature] = (context[feature] - centre[feature]) * gain[feature]


@kernel
def _add_product(out: Pointer, vector: Pointer, matrix: Pointer, rows: int, columns: int) -> None:
    for row in range(rows):
        factor, weights = vector[row], matrix + row * columns
        for column in range(columns):
            out[column] += factor * weights[column]


@inlined
def _hidden_layers(model: Packed, query: Pointer, identity: int, out: Pointer) -> None:
    networks, units, inputs = int(model.experts) + 1, int(model.units), int(model.width) + STATISTICS
    for network in range(networks):
        weights = array_at(model, model.hidden) + network * inputs * units
        _add_product(out + network * units, query, weights, inputs, units)
    for unit in range(networks * units):
        own = array_at(model, model.identity)[identity * networks * units + unit] if identity >= 0 else 0.0
        out[unit] = math.tanh(out[unit] + own + array_at(model, model.hidden_bias)[unit])


@kernel
def _softmax(values: Pointer, count: int, total: float) -> None:
    largest, reached = -math.inf, 0.0
    for place in range(count):
        largest = max(largest, values[place])
    for place in range(count):
        values[place] = math.exp(values[place] - largest)
        reached += values[place]
    for place in range(count):
        values[place] *= total / reached


@kernel
def mix_experts(
    model: Packed, query: Pointer, identity: int, tiles: Pointer, rows: int, newest: int, weights: Pointer
) -> None:
    """Put each stored row's share of the mixture in `weights`. The query is a context, then a descriptor."""
    experts, units, width, k = int(model.experts), int(model.units), int(model.width), int(model.neighbours)
    entries = (width + 1) * KEY_SIZE
    hidden = allocate(
        (experts + 1) * units + experts + 2 * k + entries + (entries + cosine_room(rows)) // 2, 0
    )
    gate = hidden + (experts + 1) * units
    shares, chosen, change = gate + experts, ints(gate + (experts + k)), gate + (experts + 2 * k)
    affine = singles(change + entries)
    cosines = affine + entries

    _hidden_layers(model, query, identity, hidden)
    _add_product(gate, hidden + experts * units, array_at(model, model.gate), units, experts)
    _softmax(gate, experts, 1 - model.even_share)
    for row in range(rows):
        weights[row] = model.even_share / rows
    for expert in range(experts):
        for entry in range(entries):
            change[entry] = 0.0
        output = array_at(model, model.output) + expert * units * entries
        _add_product(change, hidden + expert * units, output, units, entries)
        for entry in range(entries):
            affine[entry] = array_at(model, model.teachers)[expert * entries + entry] + change[entry]
        mapped_cosines(affine, query, tiles, width, rows, cosines)
        count = select_top(cosines, rows, k, newest, chosen)
        for place in range(count):
            shares[place] = cosines[chosen[place]] / model.temperature
        _softmax(shares, count, gate[expert])
        for place in range(count):
            weights[chosen[place]] += shares[place]
    free_tree(hidden)
