# Servers to develop against: `docker compose up -d postgres rabbitmq`, or `postgres kafka`.
# They listen on loopback only, and each is a single node.
#
#   export POSTROAD_STORE=postgresql://app:app@127.0.0.1:5432/app
#   export POSTROAD_BROKER=amqp://postroad:postroad@127.0.0.1:5672/
#   export POSTROAD_BROKER=kafka://127.0.0.1:9092
services:
  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: app
      POSTGRES_PASSWORD: app
    ports: ["127.0.0.1:5432:5432"]
    volumes: ["postgres:/var/lib/postgresql/data"]

  rabbitmq:
    image: rabbitmq:4-management
    hostname: rabbitmq  # RabbitMQ stores its data under the host name
    environment:
      RABBITMQ_DEFAULT_USER: postroad
      RABBITMQ_DEFAULT_PASS: postroad
    ports: ["127.0.0.1:5672:5672", "127.0.0.1:15672:15672"]
    volumes: ["rabbitmq:/var/lib/rabbitmq"]

  kafka:
    image: apache/kafka:4.1.0
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_NUM_PARTITIONS: 4
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]

volumes:
  postgres:
  rabbitmq:
  kafka:
