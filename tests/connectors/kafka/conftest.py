import os
from contextlib import closing

import pytest

from streamcp_connectors.kafka.config import CLIENTS
from tests.broker import Broker, Cluster, missing_tools
from tests.connectors.kafka.scene import Scene
from tests.connectors.kafka.stand_ins import RegistryStandIn


def require_tools():
    if missing := missing_tools():
        outcome = pytest.fail if os.environ.get("CI", "").lower() in ("true", "1") else pytest.skip
        outcome(f"the test broker needs {' and '.join(missing)} on PATH")


@pytest.fixture(scope="session")
def broker():
    require_tools()
    with Broker(secure=True) as running:
        yield running


@pytest.fixture(scope="module")
def cluster():
    require_tools()
    with Cluster() as running:
        yield running


@pytest.fixture
def registry():
    with closing(RegistryStandIn()) as running:
        yield running


@pytest.fixture(params=CLIENTS)
def client(request):
    return request.param


@pytest.fixture
def scene(broker, client, tmp_path):
    with closing(Scene(broker, client, tmp_path)) as made:
        yield made
