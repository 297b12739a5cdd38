"""The way out: the subscription that publishes stored messages to brokers."""
