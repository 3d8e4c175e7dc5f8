"""Time and memory to load a table of 20 columns, whose episodes are interleaved.

python tools/big_table.py FOLDER [--rows 1000000 10000000]
"""

import argparse
import multiprocessing
import resource
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from tfq.datasets.read import read_dataset

NUMBERS, CATEGORIES = [f"x{index}" for index in range(13)], ["plan", "region"]
COLUMNS = {
    "episode": "customer",
    "order": "day",
    "observation": dict.fromkeys(NUMBERS, "number") | dict.fromkeys(CATEGORIES, "category"),
    "action": {"offer": "category"},
    "reward": "margin",
    "terminated": "left",
}


def write(stem: Path, rows: int) -> None:
    random, (day, customer) = np.random.default_rng(0), np.divmod(np.arange(rows), rows // 50)
    columns = {"customer": customer, "day": np.datetime64("2025-01-01") + day, "left": day == 49}
    columns |= {name: random.normal(100, 30, rows).round(2) for name in (*NUMBERS, "margin")}
    words = pa.array(["basic", "plus", "pro", "north", "south"])
    table = pa.table(columns | {name: words.take(random.integers(5, size=rows)) for name in (*CATEGORIES, "offer")})
    pyarrow.csv.write_csv(table, stem.with_suffix(".csv"))
    pyarrow.parquet.write_table(table, stem.with_suffix(".parquet"))


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000


def measure(path: Path) -> None:
    before, started = peak_megabytes(), time.monotonic()
    log = read_dataset(str(path), COLUMNS, None)
    seconds, grown = time.monotonic() - started, peak_megabytes() - before
    arrays = [*log.observation.values(), *(each for each in vars(log).values() if isinstance(each, np.ndarray))]
    size = sum(each.nbytes for each in arrays) / 1e6
    print(f"| {len(log.reward):,} | {path.suffix} | {seconds:.1f} | {size:,.0f} | {grown:,.0f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000_000, 10_000_000])
    arguments = parser.parse_args()
    print("| Rows | File | Seconds | Arrays, MB | Added to the process at its peak, MB |\n|--:|---|--:|--:|--:|")
    # A new process for each step, since a peak never falls.
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for rows in arguments.rows:
            pool.apply(write, (stem := arguments.folder / f"table_{rows}", rows))
            for suffix in (".csv", ".parquet"):
                pool.apply(measure, (stem.with_suffix(suffix),))


if __name__ == "__main__":
    main()
