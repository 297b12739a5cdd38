"""The methods with which a bus declares patterns."""
