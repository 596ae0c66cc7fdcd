"""CPU time and page size of a fedmedian run's report, beside an earlier checkout's.

    python benchmarks/reports.py EARLIER/custom FOLDER

The earlier code makes the three results in FOLDER, unless they are there. Each report is written by
a new process. Its time is given without, and then with, the import of Matplotlib and pandas.
"""

import os
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

CASES = {"20 sites": (20, 34, 6), "200 sites": (200, 34, 6), "1,000 regions": (3, 1000, 1)}


def make(folder, case):
    import numpy as np

    from augfedcbt import Cohort, run
    from augfedcbt.data.atlases import DESIKAN_KILLIANY
    from augfedcbt.data.cohort import morphological_networks

    n_sites, n_regions, n_views = CASES[case]
    random = np.random.default_rng(0)
    typical = random.normal(size=(n_regions, n_views))
    names = {"regions": [f"rh_{name}" for name in DESIKAN_KILLIANY]} if n_regions == 34 else {}
    measures = typical + 0.3 * random.normal(size=(n_sites, 25, n_regions, n_views))
    cohorts = {
        f"site_{number}": replace(Cohort.from_array(morphological_networks(own)), **names)
        for number, own in enumerate(measures)
    }
    run(cohorts, method="fedmedian").save(folder)


def report(folder):
    from augfedcbt import load_result

    result = load_result(folder)
    with TemporaryDirectory() as out:
        start = time.process_time()
        import_module("augfedcbt.report.run")
        imported = time.process_time()
        page = result.report(out)
        end = time.process_time()
        print(end - imported, end - start, page.stat().st_size / 1e6)
        shutil.copy(page, folder.with_suffix(".html"))


def under(code, *arguments):
    command = [sys.executable, __file__, *map(str, arguments)]
    output = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(code)})
    return [float(figure) for figure in output.split()]


def main(earlier, folder):
    for case in CASES:
        if not (folder / case).exists():
            under(earlier, "make", folder / case, case)
        before, now = (
            under(code, "report", folder / case)
            for code in (earlier, Path(__file__).parents[1] / "custom")
        )
        print(case, flush=True)
        for name, new, old in zip(("seconds", "with imports", "MB"), now, before, strict=True):
            print(f"  {name}: {new:.1f} against {old:.1f} ({new / old:.2f})", flush=True)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["make", folder, case]:
            make(Path(folder), case)
        case ["report", folder]:
            report(Path(folder))
        case [earlier, folder]:
            main(Path(earlier), Path(folder))
        case _:
            sys.exit(__doc__)
