"""Run the benchmarks, and write their tables into docs/performance.md.

DGMM_TEST_DATA=FOLDER python -m benchmarks [SECTION ...]
"""

import os
import re
import sys
from importlib import import_module

SECTIONS = ("files", "iteration", "exactness", "quality", "breadth", "scaling", "soak")


def main():
    # Where these are set, they hold OpenBLAS, and so the peers, to an older processor.
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(name, None)
    if "DGMM_TEST_DATA" not in os.environ:
        sys.exit("Skipped: set DGMM_TEST_DATA to the folder of public images.")
    if set(sys.argv[1:]) - set(SECTIONS):
        sys.exit(f"The sections are {', '.join(SECTIONS)}.")
    from benchmarks.measure import ROOT, WORK

    WORK.mkdir(exist_ok=True)
    page = ROOT / "docs/performance.md"
    for section in sys.argv[1:] or SECTIONS:
        tables = import_module(f"benchmarks.{section}").run()
        before, _, after = re.split(
            rf"(?s)(?<=<!-- {section} -->\n)(.*?)(?=<!-- end -->)", page.read_text(), maxsplit=1
        )
        page.write_text(f"{before}{tables}\n{after}")


if __name__ == "__main__":
    main()
