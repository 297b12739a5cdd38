"""The typed queries and changes behind `postroad.operations`. Start at `access.py`."""
