"""Actions on dead letters."""

import msgspec
from starlette.datastructures import UploadFile
from starlette.responses import Response, StreamingResponse

from postroad.console.context import RequestContext
from postroad.console.views.pages import letter_page
from postroad.operations import NotFound, Refused, Selection
from postroad.operations.dead.letters import Detail
from postroad.operations.wording import counted


def _required_selection(ctx: RequestContext) -> Selection:
    if (selection := ctx.selection()) == Selection():
        raise Refused("say which letters: by ref, or by a filter such as until")
    return selection


def _letter(ctx: RequestContext) -> Detail:
    try:
        return ctx.api.dead.show(ctx.param("ref"))
    except NotFound:
        raise NotFound("it is no longer a dead letter: Activity shows who has acted on it") from None


def _redirect_to_outcome(ctx: RequestContext, letter: Detail, notice: str) -> Response:
    """Redirect to the page that shows what happens to the letter and to the messages held behind it."""
    if letter.held and letter.key:
        return ctx.redirect(notice, "/search", q=letter.key)
    return ctx.redirect(notice, "/trace", id=letter.id)


def retry(ctx: RequestContext) -> Response:
    letter = _letter(ctx) if ctx.param("ref") else None
    if letter and (draft := _draft(ctx, letter)) is not None:
        refusal = "you have changed the body: use Save and retry, or undo the change"
        return letter_page(ctx, letter, 400, draft=draft, refusal=refusal)
    done = ctx.operator_api.mending.retry(_required_selection(ctx))
    notice = f"Retried {counted(done.count, 'letter')}."
    for reason, count in done.left_out.items():
        notice += f" Left out {counted(count, f'{reason} letter')}: choose that reason to retry anyway."
    return _redirect_to_outcome(ctx, letter, notice) if letter else ctx.redirect(notice, "/dead")


def discard(ctx: RequestContext) -> Response:
    letter = _letter(ctx) if ctx.param("ref") else None
    notice = (
        f"Discarded {counted(ctx.operator_api.mending.discard(_required_selection(ctx)).count, 'letter')}."
    )
    return _redirect_to_outcome(ctx, letter, notice) if letter else ctx.redirect(notice, "/dead")


def _draft(ctx: RequestContext, letter: Detail) -> str | None:
    """Return the form's body if it was edited. Browsers send every line ending as CR LF, so ignore those."""
    original = letter.content.body.text
    draft = ctx.form_field("body").replace("\r\n", "\n")
    if "body" not in ctx.form or draft == original.replace("\r\n", "\n"):
        return None
    return draft.replace("\n", "\r\n") if "\r\n" in original else draft


def edit(ctx: RequestContext) -> Response:
    letter, api = _letter(ctx), ctx.operator_api
    if (draft := _draft(ctx, letter)) is None:
        return letter_page(ctx, letter, 400, refusal="nothing was changed: to run it as it is, use Retry")
    try:
        edited = api.mending.edit(letter.ref, draft.encode())
    except Refused as error:
        return letter_page(ctx, letter, 400, draft=draft, refusal=str(error))
    caveat = "" if edited.is_validated else " The store has no schema to validate the body against."
    if ctx.form_field("then") != "retry":
        return ctx.redirect(f"Saved the edit, and kept the original.{caveat}", "/dead/letter", ref=edited.ref)
    api.mending.retry(Selection(ids=(edited.ref,)))
    letter.id = edited.id
    return _redirect_to_outcome(ctx, letter, f"Saved the edit and retried it.{caveat}")


def dry_run(ctx: RequestContext) -> Response:
    letter = _letter(ctx)
    if (bus := ctx.shared.bus) is None:
        raise Refused("a dry run needs the handler's code: start the console as `postroad console app:bus`")
    draft = _draft(ctx, letter)
    kept = {} if draft is None else {"draft": draft}
    try:
        body = None if draft is None else draft.encode()
        result = ctx.operator_api.mending.dry_run(bus.application(), letter.ref, body)
    except Refused as error:
        return letter_page(ctx, letter, 400, refusal=str(error), **kept)
    return letter_page(ctx, letter, 200, dry_run=result, **kept)


def start_paced(ctx: RequestContext) -> Response:
    selection, rate = _required_selection(ctx), ctx.number("rate", float) or 0.0
    title = ctx.param("title") or str(msgspec.structs.replace(selection, until=None))
    ctx.shared.paced_retries.start(title, rate, ctx.operator_api.mending.paced(selection, rate))
    return ctx.redirect("The retry has begun. It stops by itself if letters fail again.", "/dead")


def stop_paced(ctx: RequestContext) -> Response:
    ctx.shared.paced_retries.stop(ctx.param("id"))
    return ctx.redirect("Stopped the retry. The rest are still dead letters.", "/dead")


def export(ctx: RequestContext) -> Response:
    lines = ctx.operator_api.transfer.export(ctx.selection())
    if (first := next(lines, None)) is None:
        raise NotFound("no dead letter matches, so there is nothing to export")
    return StreamingResponse(
        (msgspec.json.encode(line) + b"\n" for part in ([first], lines) for line in part),
        media_type="application/jsonl",
        headers={"content-disposition": 'attachment; filename="dead-letters.jsonl"'},
    )


def import_letters(ctx: RequestContext) -> Response:
    if not isinstance(upload := ctx.form.get("file"), UploadFile):
        raise Refused("choose a file of exported letters")
    return ctx.page("imported", report=ctx.operator_api.transfer.import_lines(upload.file))
