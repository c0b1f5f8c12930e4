# One Kafka broker on 127.0.0.1:9092, for trying streamcp. It keeps no data once removed.
#
#   docker compose -f examples/kafka/compose.yaml up --wait
#   python examples/kafka/feed.py --bootstrap-servers 127.0.0.1:9092
#   docker compose -f examples/kafka/compose.yaml down
#
# With `--profile worker`, it also builds the Dockerfile and serves the topics `events` and `intervals`.
services:
  kafka:
    image: apache/kafka:4.1.0
    ports:
      - "127.0.0.1:9092:9092"
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,INTERNAL://:19092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://127.0.0.1:9092,INTERNAL://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: PLAINTEXT:PLAINTEXT,INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      # Transactions need these three on a single broker.
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
    healthcheck:
      test: /opt/kafka/bin/kafka-topics.sh --bootstrap-server 127.0.0.1:9092 --list
      interval: 3s
      retries: 20

  topics:
    profiles: [worker]
    image: apache/kafka:4.1.0
    depends_on:
      kafka:
        condition: service_healthy
    entrypoint: [sh, -ec]
    command:
      - >-
        for topic in events intervals; do
        /opt/kafka/bin/kafka-topics.sh --bootstrap-server kafka:19092 --create --if-not-exists --partitions 4 --topic $$topic;
        done

  worker:
    profiles: [worker]
    build: ../..
    depends_on:
      topics:
        condition: service_completed_successfully
    command: >-
      kafka --bootstrap-servers kafka:19092 --input events --output intervals --group streamcp
      --client confluent --metrics-port 9100 --metrics-host 0.0.0.0
    ports:
      - "127.0.0.1:9100:9100"
    restart: on-failure
    stop_grace_period: 30s # Longer than --stop-timeout, so that the last snapshots are written.
