"""Django looks for an app's management commands here."""
