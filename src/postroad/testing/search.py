"""Looks for the faults that break a flow, and then for the fewest of them that still do."""

from collections.abc import Callable, Collection
from inspect import iscoroutinefunction
from typing import NamedTuple

from postroad.bus import Bus
from postroad.core.errors import DeclarationError, describe
from postroad.testing.faults import Fault, Faults
from postroad.testing.harness import Harness
from postroad.testing.unruly import Step, UnrulyHarness

_MAX_SHORTENING_RUNS = 200
_ALWAYS_SHOWN = 20  # steps; a longer run is cut to its faults and its end


class ChaosFailure(AssertionError):
    """A flow broke under faults that production can bring. Its cause is the flow's own error."""

    def __init__(self, seed: int, steps: list[Step], error: BaseException) -> None:
        self.seed = seed
        self.steps = [step.text for step in steps]
        lines = [f"chaos broke the flow: {describe(error)}", "", *_listing(steps), ""]
        super().__init__("\n".join([*lines, f"Replay it with seed={seed}."]))


class _Broken(NamedTuple):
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
    """Run `flow` on a new harness once with no faults, and then with seeds 1 to `runs`, or with `seed`.

    `flow` sends, drains and asserts. `invariant` asserts what must hold after every commit.
    `sent_twice` lists types whose sender may call `send` again when it is unsure of the first call.
    `store` gives the URL of a new database for each run.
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

    def attempt(faults: Faults) -> _Broken | None:
        __tracebackhide__ = True
        options = {"store": store and store(), "raise_errors": raise_errors}
        with UnrulyHarness(*buses, faults=faults, invariant=holds, sent_twice=sent_twice, **options) as test:
            try:
                if flow(test) is False:
                    raise AssertionError("the flow returned False")
            except BaseException as error:
                # What pytest.fail and pytest.raises raise is no Exception. Nor is a timeout of the test.
                is_verdict = type(error).__name__ == "Failed" and not str(error).startswith("Timeout")
                if not isinstance(error, Exception) and not is_verdict:
                    raise
                return _Broken(faults.happened, test.steps, error)
        return None

    if calm := attempt(Faults(0, only=())):
        raise calm.error
    for each in range(1, runs + 1) if seed is None else [seed]:
        if broken := attempt(Faults(each)):
            broken = _shortened(broken, each, attempt)
            raise ChaosFailure(each, broken.steps, broken.error) from broken.error


def _shortened(broken: _Broken, seed: int, attempt: Callable[[Faults], _Broken | None]) -> _Broken:
    """Leave out half of the faults, then a quarter and so on, wherever the flow still breaks alike."""
    span, start = max(1, len(broken.faults) // 2), 0
    for _ in range(_MAX_SHORTENING_RUNS):
        if start >= len(broken.faults):
            if span == 1:
                break
            span, start = span // 2, 0
        again = attempt(Faults(seed, {*broken.faults[:start], *broken.faults[start + span :]}))
        if again and type(again.error) is type(broken.error):
            broken, start = again, 0 if span == 1 else start
        else:
            start += span
    return broken


def _listing(steps: list[Step]) -> list[str]:
    lines: list[str] = []
    for index, step in enumerate(steps):
        is_near_fault = any(each.is_fault for each in steps[max(0, index - 2) : index + 3])
        if len(steps) <= _ALWAYS_SHOWN or is_near_fault or index >= len(steps) - 3:
            lines.append(f"{'!' if step.is_fault else ' '} {index + 1:3}. {step.text}")
        elif lines[-1:] != ["       ..."]:
            lines.append("       ...")
    return lines
