"""Intervals from Kafka topics, exactly once. docs/kafka.md is the manual."""

from streamcp_connectors.kafka.config import Config
from streamcp_connectors.kafka.exporting import export, export_to
from streamcp_connectors.kafka.port import ServiceError
from streamcp_connectors.kafka.security import Security
from streamcp_connectors.kafka.service import Service

__all__ = ["Config", "Security", "Service", "ServiceError", "export", "export_to"]
