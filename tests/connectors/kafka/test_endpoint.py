import pytest
from prometheus_client import CollectorRegistry

from streamcp_connectors.kafka import ServiceError
from streamcp_connectors.kafka.endpoint import Health, serve
from tests.broker import free_ports
from tests.connectors.kafka.scene import get


@pytest.mark.parametrize(
    ("status", "patience", "answer"),
    [
        ("restoring", 60, (200, "restoring")),
        ("reconnecting", 60, (503, "reconnecting")),
        ("refusing", 60, (503, "refusing")),
        ("running", 0, (503, "stalled")),
        ("starting", 0, (200, "starting")),
    ],
)
def test_health(status, patience, answer):
    health, (port,) = Health(patience), free_ports(1)
    health.report(status)
    with serve("127.0.0.1", port, CollectorRegistry(), health):
        assert get(port, "health") == answer
        assert get(port, "live") == (503 if answer[1] == "stalled" else 200, answer[1])


def test_a_wrong_path_is_not_found():
    (port,) = free_ports(1)
    with serve("127.0.0.1", port, CollectorRegistry(), Health(60)):
        assert [get(port, path)[0] for path in ("healthz", "", "health/x", "metrics")] == [404, 404, 404, 200]


def test_a_port_in_use_is_named():
    arguments = ("127.0.0.1", *free_ports(1), CollectorRegistry(), Health(60))
    with serve(*arguments), pytest.raises(ServiceError, match="already in use"), serve(*arguments):
        pass
