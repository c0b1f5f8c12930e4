from pathlib import Path

import numba
import numpy as np
import pytest

from streamcp.jit.pointers import singles, words
from streamcp.jit.simd import LANES
from streamcp.kernels.topk import whole_tiles
from streamcp.kernels.weighted_select import weighted_select
from streamcp.methods.rarecp.experts import Packed, mix_experts, pack
from streamcp.methods.rarecp.model import read_model
from tests.rarecp_model import random_model


@numba.njit
def compiled(parameters, query, identity, tiles, newest, weights):
    model, stored = Packed(words(parameters.ctypes.data)), singles(tiles.ctypes.data)
    out = words(weights.ctypes.data)
    mix_experts(model, singles(query.ctypes.data), identity, stored, len(weights), newest, out)


@numba.njit
def quantile(scores, weights, share):
    scores, weights = scores.copy(), weights.copy()
    found = weighted_select(words(scores.ctypes.data), words(weights.ctypes.data), len(scores), share)
    return found if len(scores) == len(weights) else np.nan  # Keeps both copies alive until here.


def served(model, query, contexts, identity=-1, newest=0):
    query, contexts = np.float32(query), np.float32(contexts)
    rows, width = contexts.shape
    whole = np.pad(contexts, ((0, whole_tiles(rows) - rows), (0, model.width - width)))
    tiles, weights = whole.reshape(-1, LANES, model.width).transpose(0, 2, 1).copy(), np.empty(rows)
    query = np.pad(query, (0, model.width + 3 - len(query)))
    compiled(pack(model, model.neighbours), query, identity, tiles, newest, weights)
    return weights


def softmax(values):
    return np.exp(values) / np.exp(values).sum()


def obvious(model, query, contexts, identity):
    weights, mixed = model.weights, np.full(len(contexts), model.even_share / len(contexts))
    own = weights["identity"][identity] if identity >= 0 else 0
    hidden = np.tanh(query @ weights["hidden"] + weights["hidden_bias"] + own)
    for expert, share in enumerate(softmax(hidden[-1] @ weights["gate"])):
        affine = weights["teachers"][expert] + np.tensordot(hidden[expert], weights["output"][expert], 1)
        keys = np.vstack([query[:-3], contexts]) @ affine[:-1] + affine[-1]
        keys /= np.linalg.norm(keys, axis=1, keepdims=True)
        cosines = keys[1:] @ keys[0]
        top = np.argsort(-cosines)[: model.neighbours]
        mixed[top] += (1 - model.even_share) * share * softmax(cosines[top] / model.temperature)
    return mixed


def picking(*features, k=2):
    """An even mixture of experts, each of which looks at some features as they are."""
    model = random_model(experts=len(features), hidden=0, neighbours=k, temperature=0.4, even_share=0.0)
    model.weights["teachers"][:] = 0
    for expert, own in enumerate(features):
        model.weights["teachers"][expert, own, range(len(own))] = 1
    return model


def test_one_expert_with_the_identity_map_worked_by_hand():
    weights = served(picking([0, 1]), [1, 0], [[1, 0], [3, 4], [0, 1], [-1, 0]])
    assert weights == pytest.approx([0.731059, 0.268941, 0, 0], abs=5e-7)
    assert [quantile(np.array([2.0, -1, 5, 9]), weights, share) for share in (0.1, 0.9)] == [-1, 2]


def test_the_gate_mixes_distributions_and_not_quantiles():
    # The second expert finds only the rows whose residual is 5.
    contexts = [[1, 0, -1], [3, 4, -1], [0, 1, 1], [-1, 0, -1], [-1, 0, 1]]
    weights = served(picking([0, 1], [2]), [1, 0, 1], contexts)
    assert weights == pytest.approx([0.731059 / 2, 0.268941 / 2, 0.25, 0, 0.25], abs=5e-7)
    assert quantile(np.array([2.0, -1, 5, 9, 5]), weights, 0.4) == 2


def test_tied_cosines_go_to_the_most_recent_rows():
    assert served(picking([0]), [1], [[1]] * 5, newest=0).tolist() == [0.5, 0, 0, 0, 0.5]


@pytest.mark.parametrize("identity", [-1, 0])
@pytest.mark.parametrize(("experts", "hidden", "even_share"), [(1, 1, 0.0), (3, 32, 0.25), (2, 0, 0.5)])
def test_it_matches_the_obvious_computation(identity, experts, hidden, even_share):
    model, random = (
        random_model(experts=experts, hidden=hidden, even_share=even_share),
        np.random.default_rng(1),
    )
    query, contexts = random.normal(size=model.width + 3), random.normal(size=(150, model.width))
    expected = obvious(model, query, contexts, identity)
    np.testing.assert_allclose(served(model, query, contexts, identity), expected, atol=1e-6)


def test_a_version_1_file_keeps_its_meaning():
    model = read_model(Path(__file__).with_name("version_1.rarecp"))
    values = np.sin(np.arange(7.0 * model.width) ** 2).reshape(7, -1)
    weights = served(model, [*values[0], 1, 2, 3], values[1:], identity=0)
    assert weights == pytest.approx([0.04167, 0.43476, 0.04167, 0.06719, 0.06373, 0.35099], abs=1e-5)
