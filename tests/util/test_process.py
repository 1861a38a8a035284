"""The effect of `tune_process` on a long run, tested in a subprocess."""

import subprocess
import sys

import pytest

from aftertaste.tracing.runtime.kernels import has_onednn

GROWTH = """
import resource, aftertaste
aftertaste.tune_process()
import torch
from aftertaste.tracing.runtime.kernels import fast_kernels

torch.backends.cpu.get_cpu_capability = lambda: "AVX512"
layer, peaks = torch.nn.Linear(128, 256), []
with torch.no_grad(), fast_kernels(torch.device("cpu")):
    for rows in range(600, 100, -1):
        layer(torch.ones(rows, 128))
        peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024)
print(peaks[-1] - peaks[100])
"""


@pytest.mark.skipif(sys.platform != "linux" or not has_onednn(), reason="It needs oneDNN on Linux.")
def test_files_of_many_lengths_do_not_grow_the_heap():
    megabytes = subprocess.check_output([sys.executable, "-c", GROWTH], text=True)
    assert int(megabytes) < 40
