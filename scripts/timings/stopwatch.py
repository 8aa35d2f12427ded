"""Times a command or a function at each of three sizes, and prints the times as a table."""

import subprocess
import sys
import time
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from testbed import P2PGRID

SIZES = "small", "usual", "tenfold"


@dataclass
class Stopwatch:
    data: Path
    folder: Path
    sizes: list[str]
    cells: dict = field(default_factory=lambda: defaultdict(dict))

    def command(self, label, size, *arguments):
        """A whole run of `p2pgrid`, with the peak memory of its largest process. Returns stdout."""
        # A child of this process would inherit its peak memory, and a child of `time` does not.
        usage = self.folder / "usage.txt"
        command = ["/usr/bin/time", "-o", usage, "-f", "%e %U %S %M", *P2PGRID, *arguments]
        finished = subprocess.run(list(map(str, command)), capture_output=True, text=True)
        if finished.returncode:
            raise RuntimeError(f"{label} failed at the {size} size: {finished.stderr}")
        wall_s, user_s, system_s, peak_kib = map(float, usage.read_text().split())
        self._note(label, size, wall_s, user_s + system_s, f", {peak_kib / 1024:.0f} MiB")
        return finished.stdout

    def call(self, label, size, function, *arguments, **options):
        wall_s, cpu_s = time.perf_counter(), time.process_time()
        result = function(*arguments, **options)
        self._note(label, size, time.perf_counter() - wall_s, time.process_time() - cpu_s)
        return result

    def table(self):
        rows = [["", *map(str.capitalize, self.sizes)], ["---"] * (len(self.sizes) + 1)]
        for label, cells in self.cells.items():
            rows.append([f"`{label}`", *(cells.get(size, "") for size in self.sizes)])
        return "\n".join(f"| {' | '.join(row)} |" for row in rows)

    def _note(self, label, size, wall_s, cpu_s, memory=""):
        self.cells[label][size] = cell = f"{wall_s:.{2 if wall_s < 1 else 1}f} s{memory}"
        print(f"{label}, {size}: {cell} ({cpu_s:.2f} s of CPU)", file=sys.stderr, flush=True)
