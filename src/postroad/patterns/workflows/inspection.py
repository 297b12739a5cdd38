"""Reads from a workflow's code what it receives, and whether a call is a compensation."""

import ast
import dis
import inspect
import textwrap
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from types import CodeType, FrameType, ModuleType
from typing import Any

from postroad.core.handlers.functions import union_members
from postroad.core.messages.types import is_message


def received_types(function: Any, seen: set[Any] | None = None) -> Iterator[type]:
    """The classes that it names in calls of `receive`, also in the async functions that it names.

    A subscription must exist before its messages are sent, so this cannot wait for the call itself.
    """
    seen, function = set() if seen is None else seen, inspect.unwrap(function)
    if inspect.isfunction(function) and function not in seen:
        seen.add(function)
        names = dict(function.__globals__)
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # The cell is empty until its variable is assigned.
                names[name] = cell.cell_contents
        for value, is_received in _named_in(function.__code__, names):
            if is_received:
                yield from (
                    each for each in union_members(value) if isinstance(each, type) and is_message(each)
                )
            elif inspect.isfunction(value) and inspect.iscoroutinefunction(value):
                yield from received_types(value, seen)


def _named_in(code: CodeType, names: Mapping[str, object]) -> Iterator[tuple[object, bool]]:
    """Each value that the code loads by name, and whether it is an argument of `receive`."""
    value, is_received = None, False
    for step in dis.get_instructions(code):
        if step.opname in ("LOAD_GLOBAL", "LOAD_DEREF"):
            yield (value := names.get(step.argval)), is_received
        elif step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            is_received |= step.argval == "receive"
            value = vars(value).get(step.argval) if isinstance(value, ModuleType | type) else None
            yield value, is_received
        elif step.opname != "EXTENDED_ARG":
            value, is_received = None, is_received and not step.opname.startswith("CALL")
            if isinstance(step.argval, CodeType):
                yield from _named_in(step.argval, names)


def is_compensating(frame: FrameType | None, outermost: FrameType | None) -> bool:
    """Whether the call is, at any depth, in a `finally` block, or an `except` block that ends in `raise`."""
    while frame and frame.f_lineno not in _compensating_lines(frame.f_code):
        frame = None if frame is outermost else frame.f_back
    return frame is not None


@cache
def _compensating_lines(code: CodeType) -> frozenset[int]:
    try:
        lines, first = inspect.getsourcelines(code)
        tree = ast.parse(textwrap.dedent("".join(lines)))
    except (OSError, SyntaxError):
        return frozenset()
    blocks = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Try | ast.TryStar) and node.finalbody:
            blocks.append(node.finalbody)
        elif isinstance(node, ast.ExceptHandler) and isinstance(node.body[-1], ast.Raise):
            blocks.append(node.body)
    spans = (range(block[0].lineno, (block[-1].end_lineno or 0) + 1) for block in blocks)
    return frozenset(first - 1 + line for span in spans for line in span)
