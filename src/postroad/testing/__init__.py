"""Test an application on the real engine, with a store and a clock of the test's own."""

from postroad.testing.contents import Unfinished
from postroad.testing.harness import Harness
from postroad.testing.search import ChaosFailure, chaos

__all__ = ["ChaosFailure", "Harness", "Unfinished", "chaos"]
