"""The transport for RabbitMQ 3.10 to 4.x, through pika."""
