"""The yardstick of kafka_service.py: copies a topic in transactions, and does nothing else.

It has the service's client settings, messages per poll and garbage collector settings.
Its arguments are SERVERS INPUT OUTPUT GROUP CLIENT METRICS_PORT.
"""

import gc
import sys
from functools import partial

import confluent_kafka as ck
import kafka
from prometheus_client import start_http_server

from streamcp_connectors.kafka import Config, Security, confluent_client, python_client
from streamcp_connectors.kafka.port import POLL_MESSAGES
from streamcp_connectors.kafka.python_connection import Connector
from streamcp_connectors.kafka.service import OBJECTS_PER_COLLECTION


def copy_with_kafka_python(config):
    connect = partial(Connector(config).connect, close=lambda client: client.close())
    producer = connect(kafka.KafkaProducer, **python_client.producer_settings(config, config.group))
    producer.init_transactions()
    settings = python_client.consumer_settings() | {"group_id": config.group, "auto_offset_reset": "earliest"}
    consumer = connect(kafka.KafkaConsumer, **settings)
    consumer.subscribe(list(config.inputs))
    while True:
        if fetched := consumer.poll(timeout_ms=1000):
            producer.begin_transaction()
            for messages in fetched.values():
                for message in messages:
                    producer.send(config.output, message.value, message.key)
            producer.flush()
            offsets = {
                source: kafka.OffsetAndMetadata(each[-1].offset + 1) for source, each in fetched.items()
            }
            producer.send_offsets_to_transaction(offsets, consumer.group_metadata())
            producer.commit_transaction()


def copy_with_confluent(config):
    producer = ck.Producer(confluent_client.producer_settings(config, config.group))
    producer.init_transactions()
    consumer = ck.Consumer(confluent_client.consumer_settings(config) | {"auto.offset.reset": "earliest"})
    consumer.subscribe(list(config.inputs))
    while True:
        if messages := consumer.consume(POLL_MESSAGES, 0.01):
            producer.begin_transaction()
            for message in messages:
                producer.produce(config.output, message.value(), message.key())
            producer.flush()
            offsets = consumer.position(consumer.assignment())
            producer.send_offsets_to_transaction(offsets, consumer.consumer_group_metadata())
            producer.commit_transaction()


if __name__ == "__main__":
    config = Config(*sys.argv[1:6], security=Security())
    start_http_server(int(sys.argv[6]), "127.0.0.1")
    gc.set_threshold(OBJECTS_PER_COLLECTION)
    (copy_with_confluent if config.client == "confluent" else copy_with_kafka_python)(config)
