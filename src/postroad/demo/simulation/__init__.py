"""Everything around the application: traffic, suppliers, crashes, the live view and the audit."""
