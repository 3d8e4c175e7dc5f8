"""The live rows of a Delta Lake table, as Delta's own library lists them."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.fs

from tfq.datasets.tables.files import MOST_BATCH_ROWS, Fragment, columns_in, flat_names
from tfq.datasets.tables.folders import MOST_FILES, counting_order
from tfq.utils.errors import UnfitData, import_extra


class DeltaFragment(Fragment):
    """One live file, with the partition keys and with the columns that the table has gained since it was written."""

    has_order = False

    def __init__(self, root: Path, fragment: Any, schema: pa.Schema, holders: dict[str, str]) -> None:
        self.name = str(root / fragment.path)
        self._holders = holders
        self.columns = list(holders)
        self._fragment = fragment
        self._schema = schema

    def batches(self, positions: Sequence[int]) -> Iterator[list[pa.Array]]:
        names = [self.columns[position] for position in positions]
        wanted = list(dict.fromkeys(self._holders[name] for name in names))
        for batch in self._fragment.to_batches(self._schema, wanted, batch_size=MOST_BATCH_ROWS, batch_readahead=1):
            yield columns_in(batch, names)


def delta_fragments(root: Path) -> list[Fragment]:
    deltalake = import_extra("deltalake", "delta", f"{root} is a Delta Lake table, which")
    files = pyarrow.fs.SubTreeFileSystem(str(root.resolve()), pyarrow.fs.LocalFileSystem())
    try:
        dataset = deltalake.DeltaTable(root.resolve().as_uri()).to_pyarrow_dataset(filesystem=files)
    except deltalake.exceptions.DeltaError as error:
        cause = str(error).partition("\n")[0].partition(". ")[0].rstrip(".")
        raise UnfitData(
            f"Cannot read the Delta Lake table {root}: {cause:.300}. Export its rows to Parquet, or pass a frame."
        ) from None
    fragments = sorted(dataset.get_fragments(), key=lambda each: counting_order(Path(each.path)))
    if len(fragments) > MOST_FILES:
        raise UnfitData(f"{root} holds over {MOST_FILES:,} files, which is the limit.")
    if not fragments:
        raise UnfitData(f"{root} has no rows.")
    holders = flat_names(dataset.schema)
    return [DeltaFragment(root, each, dataset.schema, holders) for each in fragments]
