"""Where the benchmarks keep their work and their results, and where they find public data."""

import os
import platform
from pathlib import Path

from aftertaste._util.outputs import write_json
from aftertaste._util.run_record import run_record

HERE = Path(__file__).parent
WORK = Path(os.environ.get("AFTERTASTE_BENCHMARK_WORK", HERE / "work"))
DATA = Path(os.environ.get("AFTERTASTE_BENCHMARK_DATA", HERE.parent.parent / "shared" / "data"))
RESULTS = HERE / "results"
CACHE = WORK / "traces"


def public_data(name):
    path = DATA / name
    if not path.exists():
        raise SystemExit(
            f"{path} is missing. docs/benchmarks.md says where it comes from; "
            "set AFTERTASTE_BENCHMARK_DATA to the folder that holds it."
        )
    return path


def save_result(name, **figures):
    write_json(RESULTS / f"{name}.json", run_record(name, hardware=hardware(), **figures))


def hardware():
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = [line.split(":")[1].strip() for line in lines if line.startswith("model name")]
    return f"{os.cpu_count()} cores of {names[0] if names else platform.processor()}"
