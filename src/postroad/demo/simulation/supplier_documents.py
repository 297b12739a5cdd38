"""Writes the confirmations and despatch advices that the suppliers send."""

import io
import zipfile
from collections.abc import Iterable
from datetime import date
from decimal import Decimal

from postroad.demo.retail.documents import ubl
from postroad.demo.retail.documents.model import OUR_GLN, Status
from postroad.demo.retail.documents.tables import Row
from postroad.demo.retail.messages import Units
from postroad.formats import EdifactMessage, Segment, to_csv, to_edifact

_ACTIONS = {"accepted": 5, "changed": 3, "rejected": 7}
_MEDIA = "application/vnd.openxmlformats-"
_OFFICE = "http://schemas.openxmlformats.org"
_MAIN, _RELATIONS = f"{_OFFICE}/spreadsheetml/2006/main", f"{_OFFICE}/officeDocument/2006/relationships"


def _status(quantity: int, ordered: int) -> Status:
    return "accepted" if quantity == ordered else "changed" if quantity else "rejected"


def ordrsp(order: str, version: int, ordered: Units, units: Units) -> bytes:
    segments = [Segment.of("BGM", 231, (f"R{order}", version), 4), Segment.of("RFF", ("ON", order))]
    for number, (item, quantity) in enumerate(units.items(), 1):
        segments.append(Segment.of("LIN", number, _ACTIONS[_status(quantity, ordered[item])], (item, "EN")))
        segments.append(Segment.of("QTY", (21, ordered[item])))
        if 0 < quantity != ordered[item]:
            segments.append(Segment.of("QTY", (113, quantity)))
    return _interchange("ORDRSP", segments, f"R{order}")


def desadv(order: str, units: Units) -> bytes:
    segments = [
        Segment.of("BGM", 351, f"D{order}", 9),
        Segment.of("RFF", ("ON", order)),
        Segment.of("CPS", 1),
    ]
    for number, (item, quantity) in enumerate(units.items(), 1):
        segments += [Segment.of("LIN", number, None, (item, "EN")), Segment.of("QTY", (12, quantity))]
    return _interchange("DESADV", segments, f"D{order}")


def _interchange(type: str, segments: list[Segment], reference: str) -> bytes:
    message = EdifactMessage(segments, type=type, version="D:01B:UN")
    return to_edifact([message], sender="SUPPLIER", recipient=(OUR_GLN, "14"), reference=reference)


def order_response(order: str, version: int, ordered: Units, units: Units) -> bytes:
    """As in real UBL responses, a refusal has no lines, and a line has a number but no item."""
    is_refusal = units == dict.fromkeys(ordered, 0)
    kind = "OrderResponseSimple" if is_refusal else "OrderResponse"
    root = ubl.new_document(kind, f"R{order}", date.today().isoformat())
    if is_refusal:
        ubl.add(root, "AcceptedIndicator", "false")
    ubl.add(root, "OrderReference/ID", order)
    for number, item in enumerate(ordered, 1):
        if item in units and not is_refusal:
            line, status = ubl.add(root, "OrderLine/LineItem"), _status(units[item], ordered[item])
            ubl.add(line, "ID", number)
            ubl.add(line, "LineStatusCode", _ACTIONS[status])
            if status == "changed":
                ubl.add(line, "Quantity", units[item])
    return ubl.as_bytes(root)


def csv(order: str, version: int, ordered: Units, units: Units) -> bytes:
    rows = [Row(order, item, Decimal(n), version, _status(n, ordered[item])) for item, n in units.items()]
    return to_csv(rows, separator=";", encoding="utf-8-sig") if rows else b"order;item;quantity\n"


def excel(order: str, version: int, ordered: Units, units: Units) -> bytes:
    rows: list[Iterable[object]] = [["Order confirmation"], [], ["Order", "Item", "Quantity", "Version"]]
    rows += [[order, item, quantity, version] for item, quantity in units.items()]
    cells = "".join(f"<row>{''.join(map(_cell, row))}</row>" for row in rows)
    sheets = f"{_MEDIA}officedocument.spreadsheetml"
    parts = {
        "[Content_Types].xml": f'<Types xmlns="{_OFFICE}/package/2006/content-types">'
        f'<Default Extension="rels" ContentType="{_MEDIA}package.relationships+xml"/>'
        f'<Override PartName="/xl/workbook.xml" ContentType="{sheets}.sheet.main+xml"/>'
        f'<Override PartName="/xl/worksheets/sheet1.xml" ContentType="{sheets}.worksheet+xml"/>'
        "</Types>",
        "_rels/.rels": _relation("officeDocument", "xl/workbook.xml"),
        "xl/_rels/workbook.xml.rels": _relation("worksheet", "worksheets/sheet1.xml"),
        "xl/workbook.xml": f'<workbook xmlns="{_MAIN}" xmlns:r="{_RELATIONS}">'
        '<sheets><sheet name="Lines" sheetId="1" r:id="rId1"/></sheets></workbook>',
        "xl/worksheets/sheet1.xml": f'<worksheet xmlns="{_MAIN}"><sheetData>{cells}</sheetData></worksheet>',
    }
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, text in parts.items():
            archive.writestr(name, text)
    return content.getvalue()


def _cell(value: object) -> str:
    return (
        f"<c><v>{value}</v></c>"
        if isinstance(value, int)
        else f'<c t="inlineStr"><is><t>{value}</t></is></c>'
    )


def _relation(type: str, target: str) -> str:
    return (
        f'<Relationships xmlns="{_OFFICE}/package/2006/relationships">'
        f'<Relationship Id="rId1" Type="{_RELATIONS}/{type}" Target="{target}"/></Relationships>'
    )
