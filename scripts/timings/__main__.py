"""Times every command and public function on small, usual and tenfold inputs.

    python scripts/timings DATA_FOLDER [--only AREA...] [--sizes SIZE...]

Each area's module says what its inputs are.
"""

import argparse
import os
import sys
import tempfile
from importlib import import_module
from pathlib import Path

# For testbed.
sys.path.append(str(Path(__file__).absolute().parents[1]))
os.environ["OPENBLAS_NUM_THREADS"] = "1"

from stopwatch import SIZES, Stopwatch

AREAS = "storage", "studies", "operations", "swarms"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=AREAS, default=AREAS)
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=SIZES)
    asked = parser.parse_args()
    for area in asked.only:
        with tempfile.TemporaryDirectory() as folder:
            watch = Stopwatch(asked.data, Path(folder), list(asked.sizes))
            import_module(area).measure(watch)
        print(f"\n{area}\n\n{watch.table()}", flush=True)


if __name__ == "__main__":
    main()
