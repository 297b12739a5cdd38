"""The claim check, and the storage of its blobs."""
