"""Times a short run on a wide table, or on one with a large category, from reading its CSV file to the export.

python tools/wide_table.py --columns 1500 --rows 10000
python tools/wide_table.py --values 50000 --rows 200000
"""

import argparse
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

import tfq


def write_table(path: Path, columns: int, values: int, rows: int) -> dict[str, object]:
    """Every tenth column is a category, and a tenth of the numbers are missing. Returns the columns file."""
    random = np.random.default_rng(0)
    cells, kinds = {"id": pa.array([f"id {row % values}" for row in range(rows)])}, {"id": "category"}
    for index in range(1, columns):
        if index % 10:
            column, kind = pa.array(random.normal(size=rows).round(3), mask=random.random(rows) < 0.1), "number"
        else:
            column, kind = pa.array(random.choice(list("abcde"), rows)), "category"
        cells[f"x{index}"], kinds[f"x{index}"] = column, kind
    outcomes = {"offer": random.choice(["none", "mail"], rows), "margin": random.normal(size=rows).round(2)}
    pyarrow.csv.write_csv(pa.table(cells | outcomes), path)
    return {"observation": kinds, "action": {"offer": "category"}, "reward": "margin", "probability": "uniform"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"columns": 5, "values": 5, "rows": 10_000, "steps": 200}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        columns = write_table(table := Path(folder, "table.csv"), given.columns, given.values, given.rows)
        marks = [time.process_time()]
        with tfq.start("iql", data=table, columns=columns, steps=given.steps, out=Path(folder, "run")) as training:
            marks.append(time.process_time())
            for _ in training:
                pass
            marks.append(time.process_time())
            training.finish()
        marks.append(time.process_time())
    opening, learning, exporting = np.diff(marks)
    print(f"CPU seconds: {opening:.1f} to open, {learning:.1f} to learn, {exporting:.1f} to export")
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.2f} GiB")


if __name__ == "__main__":
    main()
