"""Actions on waiting messages, and on open groups, gaps, processes and workflows."""
