"""Fuzz targets for the parsers. Any input must give a record or a clear refusal, in bounded time and memory.

`make fuzz` runs them under atheris. The targets themselves do not need it, so the tests run their seeds.
"""
