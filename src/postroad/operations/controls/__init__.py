"""Changes to subscriptions, and the audit log."""
