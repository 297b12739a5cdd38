"""What an application declares: subscriptions, their options, resources and middleware."""
