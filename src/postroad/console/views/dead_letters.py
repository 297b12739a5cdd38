"""Actions on dead letters."""

import base64
import io
from collections.abc import Callable

import msgspec
from starlette.datastructures import UploadFile
from starlette.responses import Response, StreamingResponse

from postroad.console import paced_retries
from postroad.console.context import RequestContext, View
from postroad.console.views.pages import letter_page
from postroad.operations import NotFound, Refused, Selection
from postroad.operations.api import console_state
from postroad.operations.dead.fixing import left_out_of_retry
from postroad.operations.dead.letters import Detail
from postroad.operations.dead.selection import REF
from postroad.operations.wording import counted

_MAX_IMPORT = 40_000_000  # In base64, this still fits in a form.


def _required_selection(ctx: RequestContext) -> Selection:
    if (selection := ctx.selection()) == Selection():
        raise Refused("say which letters: by ref, or by a filter such as until")
    return selection


def _on_letter(act: Callable[[RequestContext, Detail], Response]) -> View:
    """Act on the version of a letter that the page showed, and on no newer one."""

    def view(ctx: RequestContext) -> Response:
        try:
            return act(ctx, ctx.api.dead.show(ctx.param("ref")))
        except NotFound:
            return _outdated(ctx)

    return view


def _outdated(ctx: RequestContext) -> Response:
    """Someone else has acted on the letter. Say what they did, and keep the draft."""
    ref, draft = ctx.api.dead.latest(ctx.param("ref")), ctx.form_field("body").replace("\r\n", "\n")
    try:
        letter = ctx.api.dead.show(ref)
    except NotFound:
        if not (parts := REF.fullmatch(ref)):
            raise
        return ctx.page("gone", 409, message=ctx.api.message(int(parts[1])), draft=draft)
    who = letter.actions[-1].operator if letter.actions else "someone else"
    refusal = f"{who} has changed this letter since you opened it"
    return letter_page(
        ctx, letter, 409, refusal=refusal, **({"draft": draft, "is_outdated": True} if draft else {})
    )


def _redirect_to_outcome(ctx: RequestContext, letter: Detail, notice: str) -> Response:
    """Redirect to the page that shows what happens to the letter and to the messages held behind it."""
    if letter.held and letter.key:
        return ctx.redirect(notice, "/search", q=letter.key)
    return ctx.redirect(notice, "/trace", id=letter.id)


def confirm(ctx: RequestContext, refusal: str = "") -> Response:
    """The page before every bulk action, with the count and the causes of its letters."""
    selection = ctx.selection()
    preview = ctx.api.dead.preview(selection)
    until = preview.selection.until
    return ctx.page(
        "confirm",
        409 if refusal else 200,
        is_discard=ctx.param("action") == "discard",
        preview=preview,
        left_out=left_out_of_retry(selection, preview.reasons),
        confirmed={
            **ctx.filters,
            "until": until and until.isoformat(),
            "count": preview.count,
            "shown": preview.fingerprint,
        },
        refusal=refusal,
    )


def _in_bulk(act: Callable[[RequestContext, Selection], Response]) -> View:
    def view(ctx: RequestContext) -> Response:
        selection, shown = _required_selection(ctx), ctx.param("shown")
        if shown and ctx.api.dead.preview(selection).fingerprint != shown:
            return confirm(ctx, "these letters have changed since you saw them, so confirm again")
        return act(ctx, selection)

    return view


def retry(ctx: RequestContext) -> Response:
    return (_on_letter(_retry_one) if ctx.param("ref") else _in_bulk(_retry_all))(ctx)


def _retry_one(ctx: RequestContext, letter: Detail) -> Response:
    if (draft := _draft(ctx, letter)) is not None:
        refusal = "you have changed the body: use Save and retry, or undo the change"
        return letter_page(ctx, letter, 400, draft=draft, refusal=refusal)
    if not ctx.operator_api.mending.retry(Selection(ids=(letter.ref,))).count:
        return _outdated(ctx)
    return _redirect_to_outcome(ctx, letter, "Retried 1 letter.")


def _retry_all(ctx: RequestContext, selection: Selection) -> Response:
    done = ctx.operator_api.mending.retry(selection)
    notice = f"Retried {counted(done.count, 'letter')}."
    for reason, count in done.left_out.items():
        notice += f" Left out {counted(count, f'{reason} letter')}: choose that reason to retry anyway."
    return ctx.redirect(notice, "/dead")


def discard(ctx: RequestContext) -> Response:
    return (_on_letter(_discard_one) if ctx.param("ref") else _in_bulk(_discard_all))(ctx)


def _discard_one(ctx: RequestContext, letter: Detail) -> Response:
    if not ctx.operator_api.mending.discard(Selection(ids=(letter.ref,))).count:
        return _outdated(ctx)
    return _redirect_to_outcome(ctx, letter, "Discarded 1 letter.")


def _discard_all(ctx: RequestContext, selection: Selection) -> Response:
    count = ctx.operator_api.mending.discard(selection).count
    return ctx.redirect(f"Discarded {counted(count, 'letter')}. Activity can restore them.", "/dead")


def restore(ctx: RequestContext) -> Response:
    if ref := ctx.param("ref"):
        ctx.operator_api.mending.restore(ref)
        return ctx.redirect("Restored it. Later messages of its key have gone on.", "/dead/letter", ref=ref)
    count = ctx.operator_api.mending.restore(action=ctx.number("number")).count
    return ctx.redirect(f"Restored {counted(count, 'letter')}.", "/dead", tone="good" if count else "warn")


def _draft(ctx: RequestContext, letter: Detail) -> str | None:
    """Return the form's body if it was edited. Browsers send every line ending as CR LF, so ignore those."""
    original = letter.content.body.text
    draft = ctx.form_field("body").replace("\r\n", "\n")
    if "body" not in ctx.form or draft == original.replace("\r\n", "\n"):
        return None
    return draft.replace("\n", "\r\n") if "\r\n" in original else draft


@_on_letter
def edit(ctx: RequestContext, letter: Detail) -> Response:
    api = ctx.operator_api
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


@_on_letter
def dry_run(ctx: RequestContext, letter: Detail) -> Response:
    if (bus := ctx.shared.bus(letter.bus, ctx.api.store)) is None:
        raise Refused("a dry run needs the handler's code: start the console as `postroad console app:bus`")
    draft = _draft(ctx, letter)
    kept = {} if draft is None else {"draft": draft}
    try:
        body = None if draft is None else draft.encode()
        result = ctx.operator_api.mending.dry_run(bus.application(), letter.ref, body)
    except Refused as error:
        return letter_page(ctx, letter, 400, refusal=str(error), **kept)
    return letter_page(ctx, letter, 200, dry_run=result, **kept)


@_in_bulk
def start_paced(ctx: RequestContext, selection: Selection) -> Response:
    causes = ctx.api.dead.page(selection, limit=1).letters
    # The title outlasts an erasure in the store, so it has no error text.
    where = f" in {causes[0].subscription}" if causes and (selection.group or selection.ids) else ""
    title = f"{counted(ctx.number('count') or 0, 'letter') if ctx.param('count') else 'Letters'}{where}"
    ctx.shared.paced_retries.start(ctx.operator_api, selection, title, ctx.number("rate", float) or 0.0)
    return ctx.redirect("The retry has begun. It stops by itself if letters fail again.", "/dead")


def stop_paced(ctx: RequestContext) -> Response:
    if paced_retries.stop(console_state(ctx.api), ctx.param("id")):
        return ctx.redirect("The retry is stopping. What it has not reached stays dead.", "/dead")
    return ctx.redirect("That retry had already ended, so nothing was stopped.", "/dead", tone="warn")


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
    """An uploaded file is only previewed. The preview's form sends it again, so that no process keeps it."""
    transfer = ctx.operator_api.transfer
    if isinstance(upload := ctx.form.get("file"), UploadFile):
        if len(content := upload.file.read(_MAX_IMPORT + 1)) > _MAX_IMPORT:
            raise Refused("the console imports up to 40 MB: use `postroad dead import`")
        report = transfer.import_lines(io.BytesIO(content), preview=True)
    else:
        try:
            content = base64.urlsafe_b64decode(ctx.form_field("lines"))
        except ValueError:
            content = b""
        if not content:
            raise Refused("choose a file of exported letters")
        report = transfer.import_lines(io.BytesIO(content), only_if=ctx.form_field("shown") or None)
        if report.is_applied:
            done = f"{report.added:,} added, {report.edited:,} edited, {report.finished:,} left alone"
            return ctx.redirect(f"Imported the file: {done}.", "/dead")
    return ctx.page(
        "imported",
        report=report,
        is_outdated=bool(ctx.form_field("shown")),
        lines=base64.urlsafe_b64encode(content).decode(),
    )
