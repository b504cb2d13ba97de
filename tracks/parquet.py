"""Parquet cannot be appended to after a crash, so it is made from finished JSON Lines."""

from collections.abc import Sequence
from pathlib import Path

import pyarrow
import pyarrow.json
import pyarrow.parquet

from eyestream.shared.durable import replacing
from eyestream.tracks.fields import Column
from eyestream.tracks.metadata import PARQUET_KEY
from eyestream.tracks.rows import COLUMNS

# Text for one row group: about 20,000 rows, and all that is in memory at once.
BLOCK_BYTES = 8 << 20
_TYPES = {str: pyarrow.string(), int: pyarrow.int64(), float: pyarrow.float64()}


def write_parquet(
    lines: Path, target: Path, metadata: bytes, columns: Sequence[Column] = COLUMNS
) -> None:
    plain = pyarrow.schema([(column.name, _TYPES[column.kind]) for column in columns])
    schema = plain.with_metadata({PARQUET_KEY: metadata})
    parsing = pyarrow.json.ParseOptions(explicit_schema=plain, unexpected_field_behavior="ignore")
    with (
        replacing(target) as draft,
        lines.open("rb") as source,
        draft.open("wb") as file,
        pyarrow.parquet.ParquetWriter(file, schema, compression="zstd") as writer,
    ):
        # pyarrow's streaming reader reads ahead without bound, so it gets one block at a time.
        while block := source.read(BLOCK_BYTES) + source.readline():
            table = pyarrow.json.read_json(pyarrow.BufferReader(block), parse_options=parsing)
            writer.write_table(table)
