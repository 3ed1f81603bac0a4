"""What --deterministic costs."""

import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harness import Comparison, running_home, scratch_directory

SUITES = "test_json test_re test_csv test_argparse test_configparser test_tarfile test_zipfile test_tempfile"
HEADERS = ("stdio", "stdlib", "string", "math", "unistd", "pthread")
FUNCTION = """
double mean_{0}(const char* text, double* values, size_t count) {{
  double sum = {1};
  for (size_t i = 0; i < count && *text != 0; ++i) {{
    char* end;
    sum += values[i] = sqrt(strtod(text, &end));
    if (end == text) return fprintf(stderr, "bad number: %s\\n", text);
    text = end + strspn(end, ", ");
  }}
  return sum / count;
}}
"""
CLOCK_LOOP = "import time\nfor _ in range(200_000): time.time()"


def write_c_project(directory: Path) -> None:
    """40 files of 170 lines. Small files are the hard case, since each starts a compiler and reads its headers."""
    includes = "".join(f"#include <{name}.h>\n" for name in HEADERS)
    for file in range(40):
        functions = "".join(FUNCTION.format(f"{file}_{number}", number) for number in range(15))
        (directory / f"part{file}.c").write_text(includes + functions)
    (directory / "main.c").write_text("int main(void) { return 0; }\n")
    (directory / "Makefile").write_text("CFLAGS = -O2\nLDLIBS = -lm\nmain: $(patsubst %.c,%.o,$(wildcard *.c))\n")


def determinism(_runs: int) -> Iterator[dict[str, Any]]:
    if not shutil.which("make") or not list(Path("/usr/lib").glob("python3*/test/test_tarfile.py")):
        raise SystemExit("this benchmark needs make, and Python's own tests")
    work = [
        ("a Python test suite", 1.5, ["python3", "-m", "test", *SUITES.split()]),
        ("a C build", 1.5, ["make", "-B"]),
        ("a C build on two cores", None, ["make", "-B", "-j2"]),
        ("a loop on the clock", None, ["python3", "-c", CLOCK_LOOP]),
        ("an empty command", None, ["true"]),
    ]
    with scratch_directory() as project, running_home() as home:
        write_c_project(project)
        home.cubby("create", "plain", "--copy", str(project))
        home.cubby("create", "fixed", "--copy", str(project), "--deterministic")
        for name, target, command in work:
            ours, theirs = (home.timer("exec", box, "--", *command) for box in ("fixed", "plain"))
            runs, block = (100, 20) if command == ["true"] else (3, 1)
            comparison = Comparison(f"{name}, deterministic", "without the flag", target)
            yield comparison.measure(ours, theirs, runs=runs, block=block, gap_ms=20).result()
