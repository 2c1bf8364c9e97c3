"""Reads Parquet files that others wrote as tables."""

from __future__ import annotations

import functools
import json
import urllib.parse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from sagemaker_rl.experience.logged import rllib_episodes, rows
from sagemaker_rl.experience.logged.layout import Choices
from sagemaker_rl.experience.logged.parquet_reader import opened
from sagemaker_rl.experience.logged.table import Cells, Table, layout_at

_EXTENSION = b"ARROW:extension:metadata"


def tables(path: Path, choices: Choices) -> Iterator[Table]:
    with opened(path) as file:
        if file.schema_arrow.names == [rllib_episodes.COLUMN]:
            for index, batch in enumerate(file.iter_batches(1, use_threads=False), 1):
                packed = batch[0][0].as_py()
                yield from rllib_episodes.tables(path, f"{path}, row {index}", packed, choices)
            return
        layout = None
        done = 0
        for batch in file.iter_batches(_rows_at_once(file.metadata), use_threads=False):
            flat = _with_partitions(_unnested(pa.Table.from_batches([batch])), path)
            layout = layout or layout_at(str(path), flat.column_names, choices)
            columns = {name: _cells(flat.field(name), flat[name].chunk(0)) for name in layout.used}
            if len(batch):
                yield Table(path, layout, columns, functools.partial(_place, path, done))
            done += len(batch)


def _place(path: Path, rows_before: int, index: int) -> str:
    return f"{path}, row {rows_before + index + 1}"


def _rows_at_once(metadata: Any) -> int:
    if not metadata.num_rows:
        return 1
    group = metadata.row_group(0)
    values = sum(group.column(index).num_values for index in range(group.num_columns))
    return max(1, int(rows.CHUNK_BYTES * group.num_rows // max(1, 4 * values)))


def _with_partitions(table: Any, path: Path) -> Any:
    """A column that the data set is partitioned by is only in folder names, such as `shop=7`."""
    for folder in path.parent.parts:
        name, has_value, value = urllib.parse.unquote(folder).partition("=")
        if has_value and name not in table.column_names:
            table = table.append_column(name, pa.repeat(value, len(table)))
    return table


def _unnested(table: Any) -> Any:
    while any(map(pa.types.is_struct, table.schema.types)):
        table = table.flatten()
    return table


def _cells(field: Any, column: Any) -> Cells:
    shape = _tensor_shape(field)
    column = getattr(column, "storage", column)
    values = column
    sizes = []
    while hasattr(values, "value_lengths") and not values.null_count:
        lengths = values.value_lengths().unique().to_pylist()
        if len(lengths) != 1:
            break
        sizes += lengths
        values = values.flatten()
    kinds = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean)
    if values.null_count or not any(is_kind(values.type) for is_kind in kinds):
        listed: list[Any] = column.to_pylist()
        return listed
    numbers: Cells = values.to_numpy(zero_copy_only=False).reshape(len(column), *(shape or sizes))
    return numbers


def _tensor_shape(field: Any) -> list[int] | None:
    """Ray and Arrow store a tensor flat. Ray's type is known only where Ray Data was imported."""
    stated = getattr(field.type, "shape", None)
    text = (field.metadata or {}).get(_EXTENSION, b"")
    if stated is None and text.startswith(b"["):
        stated = json.loads(text)
    return None if stated is None or None in stated else list(stated)
