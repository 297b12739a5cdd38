"""The transport for Apache Kafka, through confluent-kafka."""
