"""What may be shown of a sensitive message's error.

No search can find every way in which a text quotes a value. So a text is kept only where it is known to hold
none, and all else is reduced to the error's class and place. If one of Postroad's texts is reworded and no
longer matches here, it is hidden, which is the safe way to fail.
"""

import re
from collections.abc import Collection

import msgspec

from postroad.core.messages.sensitive import FieldNames

HIDDEN = "(text hidden)"

# Postroad's own errors that quote only names, keys and counts. Each `{}` stands for one of those.
_OWN_ERRORS = (
    "erased",
    "cancelled",
    "superseded",
    "discarded",
    "it expired before it could be handled",
    "a worker died {} times while running only this",
    "this id was already accepted with another body",
    "this id was already accepted for another tenant",
    "waited {} s for {}",
    "the database interrupted it",
    "HandlerTimeout: the handler ran past its timeout of {} s",
    "TooManyHops: a chain of messages passed {} max_hops=",
    "Reject: no route matches, and {} has no default=",
    "it is version {}, and this code knows only version {}",
    "this code of the handler does not take {}",
    "its type is {}, and the handler takes {}",
    "its key belongs to share {}",
    "it is gathered by a key of share {}",
    "the instance {} had finished",
    "the group {} had closed",
    "the group {}: use smaller groups",
    "it says that the group {} parts, and others said {}",
    "with it, the group {} would go past its size of {}",
    "part {} came before, with another body",
    "number {} came before, with another body",
    "number {} did not come within {} later ones wait for it",
    "the sequence of {} has gone on past number {}",
    "none of the {} came within {} s",
    "the workflow {} is already running",
    "the workflow {} is another tenant's: put the tenant in by=",
    "the {} is another tenant's: put the tenant in by=, or set across_tenants=True",
    "the workflow {}: retry this one when it has caught up",
    "Reject: step {}, and the record has `{} To give the workflow up, cancel its conversation",
    "Reject: {}a workflow can await only its Workflow's {} in a handler, and request that",
    "Reject: step {}: a workflow cannot use the bus: use flow.send, or request a handler",
    "Reject: step {}: its record is at the limit of {} and keep large data elsewhere",
    "Reject: step {}: it does not subscribe to {}: add that class to its receives=[...]",
    "Reject: step {} is an event, which has no one replier: use flow.send",
    "Reject: {} does not await its call at line {}: add `await`",
    "Reject: {} begins again without having waited: add a flow.sleep",
    "Reject: {} began with a {}, which its code no longer takes",
    "RetryAfter: the handler asked for a pause of {} s",
)
_OWN_ERROR = re.compile(
    "|".join(re.escape(each).replace(r"\{\}", ".*") for each in _OWN_ERRORS)
    + r"|[\d,]+ messages of .* or raise max_buffer=|[\d,]+ have answered already, which is the limit"
    + r"|[^:\n]* replied after the timeout"
)

_JSON_TYPE = r"(?:str|int|float|bool|null|array|object|bytes|decimal|uuid|datetime|date|time|duration)"
# What decoders and file readers say about a value. Only the matching words are kept.
_KNOWN_PROBLEM = re.compile(
    rf"""Object\ missing\ required\ field\ `[^`\n]+`
    | Expected\ `{_JSON_TYPE}(?:\ \|\ {_JSON_TYPE})*`(?:,\ got\ `{_JSON_TYPE}`)?
    | JSON\ is\ malformed | Input\ data\ was\ truncated | Invalid\ JSON | Invalid\ enum\ value
    | Object\ contains\ unknown\ field | Field\ required | Extra\ inputs\ are\ not\ permitted
    | Input\ should\ be\ (?:an\ object|a\ valid\ (?:string|integer|number|boolean|array|date(?:time)?|UUID))
    | String\ should\ (?:have\ at\ (?:least|most)\ \d+\ characters?|match\ pattern)
    | it\ has\ no\ body | a\ record\ must\ be\ a\ JSON\ object | its\ id,\ `[\w.]+`,\ is\ empty
    | is\ not\ (?:a\ (?:whole\ )?number|a\ date|a\ time\ of\ day|one\ of\ the\ choices|JSON)
    | is\ neither\ true\ nor\ false | the\ cell\ is\ empty
    | the\ header\ has\ \d+\ cells\ and\ this\ row\ \d+
    | no\ row\ names\ the\ column\ '\w+'(?:,\ '\w+')* | there\ is\ no\ header
    | two\ columns\ have\ the\ same\ heading | an\ on_send\ hook\ raised\ \w+""",
    re.VERBOSE,
)
_PATH = re.compile(r" - at `\$([^`\n]*)")
_PATH_STEP = re.compile(r"\.([\w-]+)|\[(?:\d+|\.\.\.)\]")
_OLDER_VERSION = re.compile(r"\. It is version \d+, and the code has version \d+: [^\n]*\Z")

_NOT_VALID = r"not a valid [\w\[\], ]+: "
_RECORD = r"""(?:row|line|segment|record) \d+(?:, column "[^"\n]*")?: """
# A handler's error begins with its class and a colon, so it is never taken for the name of a file.
_PROBLEM_IN = re.compile(rf"(?:(?:[^:\n]+, )?{_RECORD})?(?:{_NOT_VALID})?")
_REFUSED_FILE = re.compile(r"(?:the mail from .*?|[^:\n]+) is refused whole: ")
_BAD_RECORDS = re.compile(r"[\d,]+ of its [\d,]+ records cannot be read, so none was sent\.[A-Za-z ]*\n")
_MORE_RECORDS = re.compile(r"and [\d,]+ more")

_CLASS = re.compile(r"_?[A-Z][A-Za-z_]*+\d{0,3}[A-Za-z_]*+(?=: |\Z)")
_CLASS_AND_PLACE = re.compile(rf"\w+(?:, HTTP \d{{3}})?(?: at \S+:\d+ in \S+)? {re.escape(HIDDEN)}")
_FRAMES = re.compile(
    r'Traceback \(most recent call last\):\n(?:  File "[^"\n]*", line \d+, in \S+\n(?:    .*\n)*)+'
)


class Sealed(msgspec.Struct, tag="sealed"):
    """What is stored in place of a hidden error's traceback. Only a reveal reads more than `shown`."""

    shown: str  # the traceback without any error's text
    error: str
    traceback: str | None

    def encode(self) -> str:
        return msgspec.json.encode(self).decode()

    @classmethod
    def decode(cls, stored: str | None) -> "Sealed | None":
        if stored is None or not stored.startswith('{"type":"sealed",'):
            return None
        try:
            return msgspec.json.decode(stored, type=cls)
        except msgspec.DecodeError:  # An imported letter's error may be any text.
            return None


def class_and_place(name: str, place: str | None, status: int | None) -> str:
    http, at = f", HTTP {status}" if status else "", f" at {place}" if place else ""
    return f"{name.partition('[')[0]}{http}{at} {HIDDEN}"


def is_own_error(text: str) -> bool:
    return bool(_OWN_ERROR.fullmatch(text))


def safe_text(text: str, names: Collection[str]) -> str:
    """Reduce an error or a traceback to what holds no value. A text that is already safe stays as it is.

    `names` are those of the sensitive fields.
    """
    if not text or _CLASS_AND_PLACE.fullmatch(text) or is_own_error(text):
        return text
    if frames := _FRAMES.match(text):
        return "".join(line for line in frames[0].splitlines(True) if not line.startswith("    ")) + HIDDEN
    if name := _CLASS.match(text):
        return text if name[0] == text else class_and_place(name[0], None, None)
    if not (file := _REFUSED_FILE.match(text)):
        return safe_problem(text, names)
    why = text[file.end() :]
    if not (count := _BAD_RECORDS.match(why)):
        return file[0] + safe_problem(why, names)
    records = why[count.end() :].split("\n")
    listed = (each if _MORE_RECORDS.fullmatch(each) else safe_problem(each, names) for each in records)
    return file[0] + count[0] + "\n".join(listed)


def safe_problem(text: str, names: Collection[str]) -> str:
    """Reduce what is wrong with a body or a record to the kind of problem and its place."""
    start = found[0] if (found := _PROBLEM_IN.match(text)) else ""
    end = found[0] if (found := _OLDER_VERSION.search(text, len(start))) else ""
    problem = text[len(start) : len(text) - len(end)]
    kind = found[0] if (found := _KNOWN_PROBLEM.search(problem)) else ""
    paths = _PATH.findall(problem)
    # The path of an extra input ends in its name, which is the sender's text.
    at = f" - at `${_safe_path(paths[-1], names)}`" if paths and not kind.startswith("Extra") else ""
    if kind and kind + at == problem:
        return text
    return f"{start}{kind} {HIDDEN}{at}{end}" if kind else f"{start}{HIDDEN}{at}{end}"


def _safe_path(path: str, names: Collection[str]) -> str:
    """End a path such as `.cards.4111` at its first sensitive field, as the keys inside that are values."""
    fields, end = FieldNames(names), 0
    while step := _PATH_STEP.match(path, end):
        end = step.end()
        if step[1] and step[1] in fields:
            break
    return path[:end]
