"""Searches for faults that break a flow, and then shrinks them to the fewest that still break it."""

from collections.abc import Callable, Collection
from inspect import iscoroutinefunction
from typing import NamedTuple

from postroad.bus import Bus
from postroad.core.errors import DeclarationError, describe
from postroad.testing.chaos_harness import ChaosHarness, Step
from postroad.testing.faults import Fault, Faults
from postroad.testing.harness import Harness

_MAX_SHRINKING_RUNS = 200
_ALWAYS_SHOWN = 20  # steps; of a longer run, only the faults and the end are listed


class ChaosFailure(AssertionError):
    """Raised by `chaos` when a flow fails under injected faults. Its `__cause__` is the flow's own error.

    Attributes:
        seed: The seed that failed. Pass it to `chaos` as `seed=` to replay the run.
        steps: What happened in the shortest failing run, with one line of text for each step.
    """

    def __init__(self, seed: int, steps: list[Step], error: BaseException) -> None:
        self.seed = seed
        self.steps = [step.text for step in steps]
        lines = [f"chaos broke the flow: {describe(error)}", "", *_listing(steps), ""]
        super().__init__("\n".join([*lines, f"Replay it with seed={seed}."]))


class _Failure(NamedTuple):
    faults: list[Fault]
    steps: list[Step]
    error: BaseException


def chaos(
    flow: Callable[[Harness], object],
    *buses: Bus,
    runs: int = 100,
    seed: int | None = None,
    invariant: Callable[[Harness], object] | None = None,
    sent_twice: Collection[type] = (),
    store: Callable[[], str] | None = None,
    raise_errors: bool = True,
) -> None:
    """Run a flow many times, while injecting delays, crashes and duplicates.

    Each run has a new harness. The first has no faults, and an error in it is raised unchanged.

    Args:
        flow: A plain function that takes the harness, and sends, drains and asserts. It fails by raising
            or by returning False.
        *buses: The buses under test.
        runs: How many seeds to try, counting from 1. The same seed always gives the same run.
        seed: Try only this seed, to replay a failure.
        invariant: A function of the harness that is called after every commit, and fails as `flow` does.
        sent_twice: Message types whose sender may call `send` a second time, with a new id, when it is
            unsure that the first call succeeded.
        store: A function that returns the URL of a new database for each run. By default each run has a
            temporary SQLite store.
        raise_errors: As for `Harness`.

    Raises:
        ChaosFailure: The flow or the invariant failed under faults.
        DeclarationError: `flow` or `invariant` is async, `runs` is below 1, or `store` is not a function.
    """
    __tracebackhide__ = True
    if not callable(flow) or iscoroutinefunction(flow) or iscoroutinefunction(invariant):
        raise DeclarationError("chaos takes a plain function of the harness first, as in chaos(flow, bus)")
    if runs < 1 or not (store is None or callable(store)):
        raise DeclarationError(
            "chaos needs runs= of 1 or more, and store= as a function that gives a new URL"
        )

    def holds(test: Harness) -> None:
        if invariant and invariant(test) is False:
            raise AssertionError("the invariant is false")

    def attempt(faults: Faults) -> _Failure | None:
        __tracebackhide__ = True
        options = {"store": store and store(), "raise_errors": raise_errors}
        with ChaosHarness(*buses, faults=faults, invariant=holds, sent_twice=sent_twice, **options) as test:
            try:
                if flow(test) is False:
                    raise AssertionError("the flow returned False")
            except BaseException as error:
                # pytest's `Failed` is not an Exception. It counts as the flow's failure, unless it is
                # pytest-timeout ending the whole test.
                is_test_failure = type(error).__name__ == "Failed" and not str(error).startswith("Timeout")
                if not isinstance(error, Exception) and not is_test_failure:
                    raise
                return _Failure(faults.injected, test.steps, error)
        return None

    if baseline := attempt(Faults(0, only=())):
        raise baseline.error
    for each in range(1, runs + 1) if seed is None else [seed]:
        if failure := attempt(Faults(each)):
            failure = _shrink(failure, each, attempt)
            raise ChaosFailure(each, failure.steps, failure.error) from failure.error


def _shrink(failure: _Failure, seed: int, attempt: Callable[[Faults], _Failure | None]) -> _Failure:
    """Drop half of the faults, then a quarter and so on, as long as the flow fails with the same error."""
    span, start = max(1, len(failure.faults) // 2), 0
    for _ in range(_MAX_SHRINKING_RUNS):
        if start >= len(failure.faults):
            if span == 1:
                break
            span, start = span // 2, 0
        again = attempt(Faults(seed, {*failure.faults[:start], *failure.faults[start + span :]}))
        if again and type(again.error) is type(failure.error):
            failure, start = again, 0 if span == 1 else start
        else:
            start += span
    return failure


def _listing(steps: list[Step]) -> list[str]:
    lines: list[str] = []
    for index, step in enumerate(steps):
        is_near_fault = any(each.is_fault for each in steps[max(0, index - 2) : index + 3])
        if len(steps) <= _ALWAYS_SHOWN or is_near_fault or index >= len(steps) - 3:
            lines.append(f"{'!' if step.is_fault else ' '} {index + 1:3}. {step.text}")
        elif lines[-1:] != ["       ..."]:
            lines.append("       ...")
    return lines
