import logging

import pytest
from kafka import errors

from streamcp_connectors.kafka import Config
from streamcp_connectors.kafka.port import ClientError
from streamcp_connectors.kafka.python_connection import Connector


def test_a_last_attempt_that_runs_out_of_time_does_not_hide_the_cause():
    def client(**_):
        for cause in (errors.KafkaConnectionError("socket disconnected"), errors.RequestTimedOutError()):
            logging.getLogger("kafka.net.manager").error("Bootstrap connection failed: %s", cause)
        raise errors.KafkaTimeoutError("Unable to bootstrap")

    config = Config(bootstrap_servers="127.0.0.1:1", group="g", inputs=["in"], output="out")
    with pytest.raises(ClientError, match="user name and password"):
        Connector(config).connect(client, print)
