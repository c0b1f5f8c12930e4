"""RareCP: retrieval with a learned idea of "a similar situation".

Each expert's hypernetwork turns the forecast's context and its series' descriptor into an affine map.
The k stored contexts with the largest cosines under that map are weighted by a softmax, and a gate mixes
the experts' distributions of signed scores. A share of the weight, chosen in training, is spread evenly over
the whole memory. By default the scores are `auto`'s, and its distribution moves towards the mixture as far as
that pays. With raw residuals the interval runs from the mixture's α_t/2 quantile to its 1 − α_t/2 quantile,
where ACI steers α_t. `streamcp.fit` trains the model; serving needs no JAX.

Neighbours alone promise nothing. With raw residuals and one level, the retrieved intervals have ACI's
long-run bound, for any model. Otherwise the guarantee is `auto`'s. See docs/rarecp.md.

Heurich et al. (2026), RareCP: Regime-Aware Retrieval for Efficient Conformal Prediction, arXiv:2605.08857.
"""

from streamcp.errors import SettingsError
from streamcp.methods.base.interface import Method, Plan, Request
from streamcp.methods.rarecp.model import read_model
from streamcp.methods.rarecp.serving import serving_plan


def plan(request: Request) -> Plan:
    if request.options["model"] is None:
        raise SettingsError("rarecp needs a model: train one with `streamcp fit`, and pass it as --model")
    return serving_plan(request, read_model(request.options["model"]))


METHOD = Method(plan, window=2000, options={"model": None})
