"""What an operator can change about a subscription, and the record of it."""
