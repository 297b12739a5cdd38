import io
import os

import pytest

from postroad.formats import UnreadableFile, format_of, read_records

INTERCHANGE = b"UNB+UNOC:3+A+B+300131:0930+R1'UNH+1+ORDERS:D:96A:UN'BGM+220+PO-1'UNT+3+1'UNZ+1+R1'"


def piped(content):
    reading, writing = os.pipe()
    with open(writing, "wb") as pipe:
        pipe.write(content)
    return open(reading, "rb")


@pytest.mark.parametrize("name", ["", "orders", "a.txt", "a.001", "a.dat", "a.csv", "a.json"])
@pytest.mark.parametrize("start", [b"", b"UNA:+.? '", b"UNA:+,? '\r\n", b"\xef\xbb\xbf\r\n\r\n "])
@pytest.mark.parametrize("opened", [io.BytesIO, piped])
def test_an_interchange_is_read_whatever_its_name(name, start, opened):
    with opened(start + INTERCHANGE) as stream:
        [record] = read_records(stream, name=name)
        assert not stream.closed
    assert record.message.value("BGM", 2) == "PO-1"


def test_the_public_interchanges_are_recognised(shared_data):
    assert {format_of("a.txt", path.read_bytes()) for path in shared_data.glob("edifact/*.edi")} == {
        "edifact"
    }


@pytest.mark.parametrize("header", ["UNBILLED,b", "UNB,b", "UNA;b", "UNAPPROVED,b", "UNA,,,,,,b"])
@pytest.mark.parametrize("opened", [io.BytesIO, piped])
def test_a_heading_that_starts_alike_stays_csv(header, opened):
    row = "".join(mark for mark in header if mark in ",;")
    with opened(f"{header}\n1{row}2\n".encode()) as stream:
        [record] = read_records(stream, name="a.csv")
    assert record.body.endswith(b':"1","b":"2"}')


def test_the_format_setting_wins():
    [record] = read_records(b"UNB+UNOC:3,b\n1,2\n", name="a.edi", format="csv")
    assert record.body == b'{"UNB+UNOC:3":"1","b":"2"}'


def test_a_stream_is_read_from_where_it_stands():
    stream = io.BytesIO(b"skipped\n" + INTERCHANGE)
    stream.readline()
    assert [record.message.type for record in read_records(stream)] == ["ORDERS"]


def test_other_text_with_an_unknown_suffix_needs_the_setting():
    with pytest.raises(UnreadableFile, match="`format`"):
        list(read_records(b"a,b\n1,2\n", name="a.txt"))
