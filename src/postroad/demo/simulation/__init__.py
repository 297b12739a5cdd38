"""All that is not the application: traffic, suppliers, crashes, the live view and the audit."""
