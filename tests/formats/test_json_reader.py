import io
import json
import os
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from postroad.formats import UnreadableFile, json_reader, read_records

FORMS = {
    "lines": lambda objects: "".join(json.dumps(each) + "\n" for each in objects),
    "lines with gaps": lambda objects: "\n \n".join(json.dumps(each) for each in objects),
    "windows": lambda objects: "\ufeff" + "\r\n".join(json.dumps(o, ensure_ascii=False) for o in objects),
    "array": json.dumps,
    "pretty array": lambda objects: json.dumps(objects, indent=2),
    "joined": lambda objects: "".join(map(json.dumps, objects)),
    "pretty joined": lambda objects: "\n".join(json.dumps(each, indent=0) for each in objects),
}
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=6,
)


def read(data, **options):
    return list(read_records(io.BytesIO(data), **options))


def outline(data):
    return [(record.number, record.body or ("bad", record.raw)) for record in read(data)]


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.dictionaries(st.text(max_size=3), values, max_size=3), max_size=4), st.integers(1, 40))
def test_every_form_reads_alike_wherever_the_buffer_ends(objects, chunk):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_reader, "_CHUNK", chunk)
        for form in FORMS.values():
            assert [json.loads(record.body) for record in read(form(objects).encode())] == objects


@pytest.mark.parametrize("form", FORMS)
def test_layout_does_not_change_the_body(form):
    records = read(FORMS[form]([{"a": [1, {"b": "x y"}]}] * 2).encode())
    assert [record.body for record in records] == [b'{"a":[1,{"b":"x y"}]}'] * 2


def test_numbers_keep_their_digits_and_places_are_lines():
    assert outline(b'[\n{"a": 1.10},\n\n{\n"a": 1e999\n}]') == [(2, b'{"a":1.10}'), (4, b'{"a":1e999}')]


@pytest.mark.parametrize("position", range(4))
@pytest.mark.parametrize(
    "bad",
    [b'{"a": 1', b'{"a":', b'{"a": 1,', b'{"a": [', b'{"a": "x', b"{oops}", b"oops", b"7", b'{"a": NaN}',
     b'{"a": "\xff"}', b'{"a":' * 101 + b"1" + b"}" * 101, b'{"a":' * 50_000],
    ids=lambda bad: repr(bad[:12]),
)  # fmt: skip
def test_a_bad_line_costs_only_itself(bad, position):
    lines = [b'{"n":%d}' % n for n in range(3)]
    lines.insert(position, bad)
    expected = [(n, ("bad", bad) if line is bad else line) for n, line in enumerate(lines, 1)]
    assert outline(b"\n".join(lines) + b"\n") == expected


def test_parts_of_a_broken_object_are_not_taken_for_records():
    broken = b'{"order": oops, "lines": [\n{"n":1},\n{"n":2}\n]}'
    assert outline(broken + b'\n{"a":1}') == [(1, ("bad", broken)), (5, b'{"a":1}')]


@pytest.mark.parametrize("ending", [b"", b",", b',\n{"a"', b" {}]", b",]"])
def test_a_broken_array_stops_after_its_valid_records(ending):
    records = read_records(io.BytesIO(b'[\n{"a":1}' + ending))
    assert next(records).body == b'{"a":1}'
    with pytest.raises(UnreadableFile, match=r"line [23]: "):
        next(records)


@pytest.mark.parametrize("mebibytes", [17, 50])
def test_an_oversized_line_is_refused_and_the_next_is_read(mebibytes):
    huge, after = read(b'{"a":"' + b"x" * (mebibytes << 20) + b'"}\n{"a":1}\n')
    assert "16 MiB" in huge.problem
    assert (after.number, after.body) == (2, b'{"a":1}')


def test_another_encoding_needs_its_setting():
    data = '{"a":"Größe"}'
    assert "`encoding`" in read(data.encode("cp1252"))[0].problem
    with pytest.raises(UnreadableFile, match="`encoding`"):
        read(data.encode("utf-16-le"))
    assert read(data.encode("cp1252"), encoding="cp1252")[0].body == data.encode()
    assert read(data.encode("utf-16"))[0].body == data.encode()


def test_a_line_from_a_pipe_comes_before_the_pipe_closes():
    reading, writing = os.pipe()
    with open(reading, "rb") as source, open(writing, "wb", buffering=0) as sink:
        sink.write(b'{"a":1}\n')
        assert next(read_records(source)).body == b'{"a":1}'
        assert not source.closed


@pytest.mark.parametrize("form", ["lines", "array", "joined"])
def test_memory_does_not_grow_with_the_file(form):
    stream = io.BytesIO(FORMS[form]([{"text": "x" * 1000}] * 5000).encode())
    tracemalloc.start()
    try:
        assert sum(record.problem is None for record in read_records(stream)) == 5000
        assert tracemalloc.get_traced_memory()[1] < 1_000_000
    finally:
        tracemalloc.stop()


def test_a_comment_is_named():
    bad, good = read(b'// exported on Monday\n{"a":1}\n')
    assert "line 1 has a comment" in bad.problem
    assert good.body == b'{"a":1}'
