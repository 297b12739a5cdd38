"""Checks how often and how soon handlers ran, allowing for the faults that interrupted them."""

from collections import Counter
from collections.abc import Iterable, Sequence

from torture.checker.books import Effect
from torture.checker.logs import Disturbance, Name, Run, Sent
from torture.checker.verdict import Verdict

# These handlers share a transaction, so another message's failure may cost one extra run.
_SHARING = ("entry", "click", "report")


def verify(
    verdict: Verdict, runs: Iterable[Run], disturbances: Sequence[Disturbance], all_share: bool
) -> dict[Name, float]:
    """`runs` are in order of time. Returns when each message first ran.

    `all_share` is for SQLite, where any handlers' messages may share a commit.
    """
    first: dict[Name, float] = {}
    latest: dict[Name, Run] = {}
    unexplained: Counter[Name] = Counter()
    for run in runs:
        before, latest[run.name] = latest.get(run.name), run
        if before is None:
            first[run.name] = run.at
            continue
        verdict.checked["reruns"] += 1
        # A worker that thaws may still start a run whose claim was taken over, so either service counts.
        struck = (None, before.service, run.service)
        if any(
            each.service in struck and each.since <= run.at and before.at <= each.until
            for each in disturbances
        ):
            del unexplained[run.name]
        else:
            unexplained[run.name] += 1
            if unexplained[run.name] > (all_share or run.name[0] in _SHARING):
                verdict.find("extra runs", f"{run} came after {before}, with no fault between them")
    return first


def verify_fairness(
    verdict: Verdict,
    record: Iterable[Sent],
    effects: Iterable[Effect],
    first_runs: dict[Name, float],
    disturbances: Sequence[Disturbance],
) -> None:
    """The quiet message that is sent behind a flood must take effect before half of the flood has."""
    places = {each.name: place for place, each in enumerate(effects) if each.kind == "report"}
    for sent in record:
        if not (sent.messages and sent.messages[-1].key.startswith("quiet")):
            continue
        *flood, quiet = (each[:3] for each in sent.messages)
        if quiet not in places:
            continue  # It is lost or stuck.
        ahead = sum(places[each] < places[quiet] for each in flood if each in places)
        # A fault may have struck the worker that had claimed it, while the others went on with the flood.
        was_struck = any(sent.at <= each.since <= first_runs[quiet] + 1 for each in disturbances)
        if ahead <= len(flood) / 2:
            verdict.checked["floods"] += 1
        elif not was_struck:
            verdict.find("starved", f"{quiet} waited for {ahead} of the {len(flood)} messages of a flood")
