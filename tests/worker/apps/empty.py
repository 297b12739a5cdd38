"""A bus with no handlers."""

from postroad import Bus

bus = Bus("app")
