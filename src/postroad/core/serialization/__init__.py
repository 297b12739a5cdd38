"""Encodes and decodes messages, and checks that they survive the round trip unchanged."""
