import re
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from postroad.core.errors import InvalidMessage
from postroad.core.messages.types import document, message_type
from postroad.formats import EdifactMessage, Segment, UnreadableFile, read_messages, read_records, to_edifact

SAMPLE = (
    "UNA:+.? 'UNB+UNOC:3+A:14+B+300131:0930+R1'UNH+1+ORDRSP:D:96A:UN'BGM+231+Größe?'s'DTM+137:20300131:102'"
    "LIN+1++007:EN'QTY+21:10'QTY+12:7,5'RFF+ON:PO1'LIN+2++008:EN'UNS+S'QTY+12:99'UNT+11+1'UNZ+1+R1'"
)
PUBLIC = {
    "desadv_d07a_eight_messages": ["DESADV 20171229"] * 8,
    "desadv_d96a_full": ["DESADV DESADV001"],
    "mixed_d96a_two_interchanges": ["ORDERS PO1", "DESADV 20171229", "ORDERS PO3"],
    "orders_d96a_break_in_value": "UNZ has the reference '1234567', but UNB has '1'",
    "orders_d96a_custom_release": "UNZ has the reference '1234567', but UNB has '1'",
    "orders_d96a_hash_terminator": "UNZ has the reference '1234567', but UNB has '1'",
    "orders_d97a_bang_release": ["ORDERS K12345"],
    "orders_d96a_no_unz": "no closing UNZ",
    "orders_d96b_ung_group": "UNT counts 21 segments, but there are 18",
    "ordrsp_d10a_energy": "UNT counts 17 segments, but there are 31.*UNZ has the reference 'DAREFNR00001'",
    "ordrsp_d96a_full": "UNT counts 14 segments, but there are 15",
    "ordrsp_d96a_missing_bgm": "no BGM",
}


def read(content, **options):
    content = content.encode("latin-1") if isinstance(content, str) else content
    return list(read_messages(content, EdifactMessage, format="edifact", **options))


def write(*segments, **options):
    message = EdifactMessage(list(segments), type="GENRAL")
    prepared = datetime(2030, 1, 31, 9, 30)
    return to_edifact(
        [message], sender=("A", 14), recipient="B", reference="R1", prepared=prepared, **options
    )


@pytest.mark.parametrize("width", [None, 1, 80])
def test_every_public_file_is_read_or_refused_with_its_fault(shared_data, width):
    paths = {path.stem: path for path in (shared_data / "edifact").glob("*.edi")}
    assert paths.keys() == PUBLIC.keys()
    for name, expected in PUBLIC.items():
        content = paths[name].read_bytes()
        if width:
            content = b"\r\n".join(re.findall(b".{1,%d}" % width, content.replace(b"\n", b"")))
        if isinstance(expected, str):
            with pytest.raises(InvalidMessage, match=expected):
                read(content)
        else:
            assert [f"{each.type} {each.value('BGM', 2)}" for each in read(content)] == expected


@pytest.mark.parametrize(
    ("name", "place", "expected"),
    [
        ("orders_d96a_custom_release", ("NAD+BY", 4), "Customer='s name"),
        ("orders_d96a_custom_release", ("NAD+BY", 9), "x="),
        ("orders_d96a_hash_terminator", ("NAD+BY", 4), "Customer's name"),
        ("orders_d96a_break_in_value", ("NAD+BY", 6), "Example Town2nd line"),
        ("orders_d97a_bang_release", ("FTX", 4, 2), "dream that I'll share with you"),
    ],
)
def test_released_characters_in_public_files(shared_data, name, place, expected):
    content = (shared_data / "edifact" / f"{name}.edi").read_bytes()
    (message,) = read(content.replace(b"UNZ+1+1234567", b"UNZ+1+1"))  # Fixes the wrong reference
    assert message.value(*place) == expected


def test_picking_values_and_groups():
    (message,) = read(SAMPLE)
    assert (message.sender, message.recipient, message.interchange) == ("A", "B", "R1")
    assert message.value("BGM", 2) == "Größe's"
    assert message.datetime("DTM+137") == datetime(2030, 1, 31)
    assert message.before("LIN").find("RFF+ON") is None
    assert len(message.find_all("QTY")) == 3
    lines = [(line.value("LIN", 3), line.number("QTY+12", 1, 2)) for line in message.groups("LIN")]
    assert lines == [("007", Decimal("7.5")), ("008", None)]
    assert len(message.groups("LIN", until=["RFF"])[0].segments) == 3
    with pytest.raises(InvalidMessage, match="where a number belongs"):
        message.number("BGM", 2)


def test_a_message_travels_as_json_or_is_translated():
    @document("edifact.received", id=("sender", "interchange", "reference"))
    @dataclass
    class Received(EdifactMessage):
        pass

    @dataclass
    class Confirmed:
        order: str

    def outcome(message, **options):
        (record,) = read_records(SAMPLE.encode("latin-1"), message, name="a.edi", **options)
        return record

    assert message_type(Received).decode(outcome(None).body) == outcome(Received).message
    translated = outcome(Confirmed, translate=lambda message: Confirmed(message.value("RFF+ON", 1, 2)))
    assert translated.body == b'{"order":"PO1"}'
    assert "$.order" in outcome(Confirmed, translate=lambda _: Confirmed(None)).problem
    assert "IndexError" in outcome(Confirmed, translate=lambda message: message.groups("CPS")[0]).problem
    with pytest.raises(UnreadableFile, match="`translate`"):
        outcome(Confirmed)


def test_an_interchange_cut_anywhere_is_refused_whole():
    whole = SAMPLE.encode("latin-1")
    for end in range(1, len(whole)):
        with pytest.raises(UnreadableFile):
            next(read_records(whole + whole[:end], format="edifact"))


def test_a_miscounted_message_fails_only_itself():
    content = (SAMPLE.replace("UNT+11", "UNT+12") + "\n" + SAMPLE).encode("latin-1")
    bad, good = read_records(content, format="edifact")
    assert (bad.place, good.place, good.problem) == ("segment 2", "segment 15", None)
    assert bad.raw.startswith(b"UNH+1+") and bad.raw.endswith(b"UNT+12+1'")


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("UNZ+1", "UNZ+2", "UNZ counts 2 messages, but there are 1"),
        ("UNZ+1+R1", "UNZ+1+R2", "UNZ has the reference 'R2'"),
        ("UNT+11+1", "UNT+11+2", "UNT has the reference '2'"),
        ("UNT+11+1'", "", "no closing UNT"),
        ("UNH+1+", "UNG+ORDRSP+A+B+1+G'UNH+1+", "where UNH or UNE belongs"),
        ("UNH+1+", "UNG+ORDRSP+A+B+1+G'UNE+1+G'UNH+1+", "UNE counts 1 messages, but there are 0"),
        ("?'s", "'s", "no segment tag"),
        ("UNOC", "UNOA", "declares UNOA.*`encoding`"),
        ("UNOC", "UNOW", "declares UNOW.*`encoding`"),
        ("UNOC", "KECA", "unknown character set"),
        ("öß", "\x80", "declares UNOC.*`encoding`"),
        ("UNA:+", "UNA++", "two purposes"),
        ("öß", "x" * 70_000, "64 KiB"),
    ],
    ids=lambda value: value[:20],
)
def test_an_error_is_named(old, new, cause):
    with pytest.raises(InvalidMessage, match=cause):
        read(SAMPLE.replace(old, new))


def test_utf8_under_another_declaration_needs_its_setting():
    with pytest.raises(UnreadableFile, match=r"looks like utf-8.*`encoding`"):
        read(SAMPLE.encode())
    assert read(SAMPLE.encode(), encoding="utf-8") == read(SAMPLE)
    assert read(SAMPLE.replace("UNOC", "UNOW").encode("utf-8-sig")) == read(SAMPLE)


def test_the_writer_counts_escapes_and_encodes():
    written = write(Segment.of("FTX", "Заказ? 1+1", None, (Decimal("1E+2"), None), None), charset="UNOE")
    assert written.decode("iso-8859-5") == (
        "UNA:+.? 'UNB+UNOE:3+A:14+B+300131:0930+R1'UNH+1+GENRAL:D:96A:UN'"
        "FTX+Заказ?? 1?+1++100'UNT+3+1'UNZ+1+R1'"
    )
    assert read(written)[0].value("FTX", 1) == "Заказ? 1+1"


@pytest.mark.parametrize(
    ("segment", "charset", "cause"),
    [
        (Segment.of("FTX", "Я"), "UNOC", "no character 'Я'.*`charset`"),
        (Segment.of("FTX", "a"), "UNOA", "no character 'a'"),
        (Segment.of("FTX", "a\nb"), "UNOW", "control character"),
        (Segment.of("UNT", 1), "UNOC", "between UNH and UNT"),
    ],
)
def test_the_writer_refuses_what_cannot_be_carried(segment, charset, cause):
    with pytest.raises(InvalidMessage, match=cause):
        write(segment, charset=charset)


elements = st.lists(st.lists(st.text("UNZé?:+'* ", min_size=1), min_size=1, max_size=3), max_size=3)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.builds(Segment, st.just("FTX"), elements), max_size=3), st.sampled_from(["UNOC", "UNOW"]))
def test_what_is_written_reads_back(segments, charset):
    assert read(write(*segments, charset=charset))[0].segments == segments
