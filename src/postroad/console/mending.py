"""Actions on dead letters."""

import msgspec
from starlette.datastructures import UploadFile
from starlette.responses import Response, StreamingResponse

from postroad.console.pages import letter_page
from postroad.console.visit import Visit
from postroad.operations import NotFound, Refused, Selection
from postroad.operations.dead.letters import Detail
from postroad.operations.wording import counted


def _chosen(visit: Visit) -> Selection:
    if (selection := visit.selection()) == Selection():
        raise Refused("say which letters: by ref, or by a filter such as until")
    return selection


def _letter(visit: Visit) -> Detail:
    try:
        return visit.api.dead.show(visit.asked("ref"))
    except NotFound:
        raise NotFound("it is no longer a dead letter: Activity shows who has acted on it") from None


def _follow(visit: Visit, letter: Detail, notice: str) -> Response:
    """Go where the operator can watch what comes of it."""
    if letter.held and letter.key:
        return visit.done(notice, "/search", q=letter.key)
    return visit.done(notice, "/trace", id=letter.id)


def retry(visit: Visit) -> Response:
    letter = _letter(visit) if visit.asked("ref") else None
    if letter and (draft := _draft(visit, letter)) is not None:
        refusal = "you have changed the body: use Save and retry, or undo the change"
        return letter_page(visit, letter, 400, draft=draft, refusal=refusal)
    done = visit.acting.mending.retry(_chosen(visit))
    notice = f"Retried {counted(done.count, 'letter')}."
    for reason, count in done.left_out.items():
        notice += f" Left out {counted(count, f'{reason} letter')}: choose that reason to retry all the same."
    return _follow(visit, letter, notice) if letter else visit.done(notice, "/dead")


def discard(visit: Visit) -> Response:
    letter = _letter(visit) if visit.asked("ref") else None
    notice = f"Discarded {counted(visit.acting.mending.discard(_chosen(visit)).count, 'letter')}."
    return _follow(visit, letter, notice) if letter else visit.done(notice, "/dead")


def _draft(visit: Visit, letter: Detail) -> str | None:
    """The body in the form, if it was changed. A browser sends every line ending as CR LF."""
    was = letter.content.body.text
    draft = visit.field("body").replace("\r\n", "\n")
    if "body" not in visit.form or draft == was.replace("\r\n", "\n"):
        return None
    return draft.replace("\n", "\r\n") if "\r\n" in was else draft


def edit(visit: Visit) -> Response:
    letter, api = _letter(visit), visit.acting
    if (draft := _draft(visit, letter)) is None:
        return letter_page(visit, letter, 400, refusal="nothing was changed: to run it as it is, use Retry")
    try:
        edited = api.mending.edit(letter.ref, draft.encode())
    except Refused as error:
        return letter_page(visit, letter, 400, draft=draft, refusal=str(error))
    caveat = "" if edited.is_validated else " The store has no schema to hold the body against."
    if visit.field("then") != "retry":
        return visit.done(f"Saved the edit, and kept the original.{caveat}", "/dead/letter", ref=edited.ref)
    api.mending.retry(Selection(ids=(edited.ref,)))
    letter.id = edited.id
    return _follow(visit, letter, f"Saved the edit and retried it.{caveat}")


def dry_run(visit: Visit) -> Response:
    letter = _letter(visit)
    if (bus := visit.site.bus) is None:
        raise Refused("a dry run needs the handler's code: start the console as `postroad console app:bus`")
    draft = _draft(visit, letter)
    kept = {} if draft is None else {"draft": draft}
    try:
        body = None if draft is None else draft.encode()
        trial = visit.acting.mending.dry_run(bus.application(), letter.ref, body)
    except Refused as error:
        return letter_page(visit, letter, 400, refusal=str(error), **kept)
    return letter_page(visit, letter, 200, trial=trial, **kept)


def start_paced(visit: Visit) -> Response:
    selection, rate = _chosen(visit), visit.number("rate", float) or 0.0
    title = visit.asked("title") or str(msgspec.structs.replace(selection, until=None))
    visit.site.paced_retries.start(title, rate, visit.acting.mending.paced(selection, rate))
    return visit.done("The retry has begun. It stops by itself if letters fail again.", "/dead")


def stop_paced(visit: Visit) -> Response:
    visit.site.paced_retries.stop(visit.asked("id"))
    return visit.done("Stopped the retry. The rest are still dead letters.", "/dead")


def export(visit: Visit) -> Response:
    lines = visit.acting.transfer.export(visit.selection())
    if (first := next(lines, None)) is None:
        raise NotFound("no dead letter matches, so there is nothing to export")
    return StreamingResponse(
        (msgspec.json.encode(line) + b"\n" for part in ([first], lines) for line in part),
        media_type="application/jsonl",
        headers={"content-disposition": 'attachment; filename="dead-letters.jsonl"'},
    )


def import_letters(visit: Visit) -> Response:
    if not isinstance(upload := visit.form.get("file"), UploadFile):
        raise Refused("choose a file of exported letters")
    return visit.page("imported", report=visit.acting.transfer.import_lines(upload.file))
