"""Writes tests/fixtures/arrow: the same model-written rows as JSON Lines, Parquet and Arrow, and some files to refuse.

    python tests/reference/make_arrow_fixtures.py    # needs pyarrow
"""

import datetime
import decimal
import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

FOLDER = Path(__file__).resolve().parent.parent / "fixtures" / "arrow"


def turn(role, content):
    return {"role": role, "content": content}


def call(name, **arguments):
    return {"role": "assistant", "tool_calls": [{"function": {"name": name, "arguments": arguments}}]}


# One schema for all of them gives each message a `tool_calls`, and each call the arguments of the other.
ROWS = [
    {"messages": [turn("user", 'Say "hi"\\\n\tnow'), turn("assistant", "¡Hola! 😀\x01")]},
    {"messages": [turn("user", "Add"), call("add", a=2, b=1.0), turn("tool", "3"), turn("assistant", "3")]},
    {"messages": [turn("user", "Find"), call("find", words=["x", "y"], exact=True)]},
    {"text": "A document."},
    {"input_ids": [1, 2, 3]},
]


def table_of(rows):
    return pa.Table.from_struct_array(pa.array(rows))


def retyped(kind, string, list_of):
    """The same type with other kinds of strings and lists."""
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, retyped(field.type, string, list_of)) for field in kind])
    if pa.types.is_list(kind):
        return list_of(retyped(kind.value_type, string, list_of))
    return string if kind == pa.string() else kind


def table_with(string, list_of):
    return pa.Table.from_struct_array(pa.array(ROWS, retyped(pa.array(ROWS).type, string, list_of)))


def write_ipc(name, table, new, rows_in_batch=2, **options):
    with new(FOLDER / name, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, max_chunksize=rows_in_batch)


def write_parquet(name, table, **options):
    pq.write_table(table, FOLDER / name, **{"write_statistics": False, "store_schema": False, **options})


def write_rows():
    (FOLDER / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in ROWS))
    table = table_of(ROWS)
    write_parquet("rows.parquet", table, write_page_checksum=True, compression="none")
    write_parquet("zstd.parquet", table, compression="zstd", row_group_size=3, data_page_version="2.0")
    write_parquet("dictionary.parquet", table_with(pa.dictionary(pa.int32(), pa.string()), pa.list_),
                  row_group_size=3, store_schema=True)
    write_parquet("bytes.parquet", table_with(pa.binary(), pa.list_), compression="gzip", use_dictionary=False)
    write_ipc("stream.arrow", table, pa.ipc.new_stream)
    write_ipc("large.arrow", table_with(pa.large_string(), pa.large_list), pa.ipc.new_file, compression="lz4")
    write_ipc("views.arrow", table_with(pa.string_view(), pa.list_view), pa.ipc.new_stream)
    write_parquet("text.parquet", table_of([{"text": "One document."}, {"text": "Another."}]))
    write_parquet("empty.parquet", table.slice(0, 0))


def write_types():
    write_ipc("types.arrow", pa.table({
        "small": pa.array([-1], pa.int8()),
        "large": pa.array([2**64 - 1], pa.uint64()),
        "real": pa.array([[0.1, float("nan")]], pa.list_(pa.float32(), 2)),
        "day": [datetime.date(2024, 2, 29)],
        "price": [decimal.Decimal("1.50")],
        "map": pa.array([[("k", 1), ("none", None)]], pa.map_(pa.string(), pa.int32())),
        "json": pa.array(['{"a":\n[null]}'], pa.json_()),
        "either": pa.UnionArray.from_dense(pa.array([1], pa.int8()), pa.array([0], pa.int32()),
                                           [pa.array([1]), pa.array(["one"])]),
        "run": pa.RunEndEncodedArray.from_arrays([1], ["again"]),
        "blob": [b"\x89PNG"],
        "nothing": [None],
    }), pa.ipc.new_stream)


def write_shared():
    system = pa.DictionaryArray.from_arrays([0] * 17_000, ["s" * 17_000])
    write_parquet("shared.parquet", pa.table({"system": system}), compression="brotli")


def write_refused():
    write_parquet("image.parquet", table_of([{"text": "a"}, {"text": "b", "image": {"bytes": b"\x89PNG"}}]))
    write_parquet("long.parquet", pa.table({"text": ["a", "b" * (65 << 20)]}), compression="brotli")
    write_ipc("endless.arrow", pa.table({"text": pa.RunEndEncodedArray.from_arrays([2**30], ["a"])}),
              pa.ipc.new_stream, rows_in_batch=None)


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    write_rows()
    write_types()
    write_shared()
    write_refused()
