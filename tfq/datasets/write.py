"""Writing episodes as a table that can be read again without a columns file."""

import itertools
import json
import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from tfq.datasets.formats import CSV, FORMAT, METADATA_KEY, PACKINGS, PARQUET, column_of, cost_column, format_of
from tfq.spaces.action_leaves import split_by_leaf
from tfq.spaces.observations import Observation, ObservationSpec
from tfq.spaces.spec import EnvSpec
from tfq.utils.errors import UsageError
from tfq.utils.files import atomic_file

MOST_CSV_COLUMNS = 10_000
_NUMBERS_IN_A_BATCH = 2**20


class Row(NamedTuple):
    """The row of a final observation has only the first three."""

    episode: int
    step: int
    observation: Observation
    action: Any = None
    reward: float | None = None
    terminated: bool | None = None
    truncated: bool | None = None
    probability: float | None = None
    cost: float | None = None


def write_table(
    path: Path, spec: EnvSpec, rows: Iterable[Row], has_probabilities: bool = True, cost_key: str = "cost"
) -> None:
    """The file appears only when it is whole. It has a column for `info[cost_key]` if its first row has a cost."""
    kind, width = format_of(path), sum(math.prod(leaf.shape) for leaf in spec.observations.leaves) + spec.actions.width
    if kind == CSV and width > MOST_CSV_COLUMNS:
        raise UsageError(f"A row has {width:,} numbers, and the limit for CSV is {MOST_CSV_COLUMNS:,}. Use .parquet.")
    batches = _batches(rows, 1 + _NUMBERS_IN_A_BATCH // (width + 100))
    first_batch = next(batches)
    costs = None if first_batch[0].cost is None else cost_column(cost_key, spec.observations)
    tables = (_arrow(batch, spec, kind == CSV, costs) for batch in itertools.chain([first_batch], batches))
    if not has_probabilities:
        tables = (table.drop_columns("probability") for table in tables)
    with atomic_file(path) as file:
        if kind == PARQUET:
            description = json.dumps({"format": FORMAT, **spec.to_json()})
            schema = (first := next(tables)).schema.with_metadata({METADATA_KEY: description})
            with pyarrow.parquet.ParquetWriter(file, schema, compression="zstd") as writer:
                writer.write_table(first)
                for table in tables:
                    writer.write_table(table)
            return
        for index, table in enumerate(tables):
            text = _csv(table, not index, "\t" if ".tsv" in path.suffixes else ",") if kind == CSV else _lines(table)
            file.write(_packed(text, PACKINGS.get(path.suffix)))


def _batches(rows: Iterable[Row], size: int) -> Iterator[list[Row]]:
    batch = []
    for row in rows:
        batch.append(row)
        if len(batch) == size:
            yield batch
            batch = []
    if batch:
        yield batch


def _arrow(rows: list[Row], spec: EnvSpec, is_flat: bool, costs: str | None) -> pa.Table:
    episode, step, observation, action, reward, terminated, truncated, probability, cost = zip(*rows, strict=True)
    columns = {"episode": pa.array(episode), "step": pa.array(step)}
    for leaf in spec.observations.leaves:
        values = np.array([each[leaf.name] for each in observation])
        columns |= _columns(column_of(leaf, spec.actions), values, np.zeros(len(rows), bool), is_flat)
    dtype, nothing = (
        "int64" if spec.actions.served_dtype == "int64" else spec.actions.dtype,
        np.zeros(spec.actions.shape),
    )
    actions = np.array([nothing if each is None else each for each in action], np.promote_types(dtype, "int16"))
    for name, values in (split_by_leaf(spec.actions.parts, actions) or {"action": actions}).items():
        columns |= _columns(name, values, np.array([each is None for each in action]), is_flat)
    columns["reward"] = pa.array(reward, pa.float64())
    columns |= {"terminated": pa.array(terminated, pa.bool_()), "truncated": pa.array(truncated, pa.bool_())}
    columns["probability"] = pa.array(probability, pa.float64())
    if costs:
        columns[costs] = pa.array(cost, pa.float64())
    return pa.table(columns)


def _columns(name: str, values: np.ndarray, is_empty: np.ndarray, is_flat: bool) -> dict[str, pa.Array]:
    if values.ndim == 1:
        return {name: pa.array(values, mask=is_empty)}
    values = values.reshape(len(values), -1)
    if is_flat:
        return {f"{name}[{index}]": pa.array(column, mask=is_empty) for index, column in enumerate(values.T)}
    offsets = np.append(0, np.cumsum(~is_empty * values.shape[1])).astype(np.int32)
    return {name: pa.ListArray.from_arrays(offsets, values[~is_empty].ravel(), mask=pa.array(is_empty))}


def _csv(table: pa.Table, has_header: bool, separator: str) -> bytes:
    sink = pa.BufferOutputStream()
    pyarrow.csv.write_csv(table, sink, pyarrow.csv.WriteOptions(include_header=False, delimiter=separator))
    # Input names hold nothing that would need quotes.
    return f"{separator.join(table.column_names)}\n".encode() * has_header + sink.getvalue().to_pybytes()


def _lines(table: pa.Table) -> bytes:
    return "".join(f"{json.dumps(row)}\n" for row in table.to_pylist()).encode()


def _packed(text: bytes, packing: str | None) -> bytes:
    """Each of these formats reads streams that follow one another as one."""
    sink = pa.BufferOutputStream()
    with pa.output_stream(sink, compression=packing) as stream:
        stream.write(text)
    return sink.getvalue().to_pybytes()


class EpisodeRecorder:
    """Turns what each agent decides and then receives into rows. Each stay of an agent is an episode."""

    def __init__(self, spec: ObservationSpec) -> None:
        self._stacked, self._episodes = [leaf.name for leaf in spec.stacked], itertools.count()
        self._open: dict[int, Row] = {}

    def decide(self, seat: int, action: np.ndarray, probability: float) -> None:
        self._open[seat] = self._open[seat]._replace(action=action, probability=probability)

    def arrive(
        self,
        seat: int,
        observation: Observation,
        reward: float,
        terminated: bool,
        truncated: bool,
        is_capped: bool,
        cost: float | None = None,
    ) -> Iterator[Row]:
        frame = observation | {name: observation[name][-1] for name in self._stacked}
        if (last := self._open.pop(seat, None)) is None:
            self._open[seat] = Row(next(self._episodes), 0, frame)
            return
        is_cut_off = truncated or (is_capped and not terminated)
        yield last._replace(reward=reward, terminated=terminated, truncated=is_cut_off, cost=cost)
        self._open[seat] = Row(last.episode, last.step + 1, frame)
        if terminated or truncated:
            yield self._open.pop(seat)

    def break_off(self) -> Iterator[Row]:
        """A decision whose step was never taken is left out."""
        yield from (Row(*row[:3]) for row in self._open.values() if row.step)
        self._open.clear()
