"""What 8 and 4 bits do to the ranking: python -m benchmarks.quantization"""

from aftertaste.tracing.options import QUANTIZATIONS
from benchmarks.places import save_result
from benchmarks.precision import on_pythia
from benchmarks.targets import tune_process

if __name__ == "__main__":
    tune_process()
    save_result("quantization", **on_pythia({bits: {"quantize": bits} for bits in QUANTIZATIONS}))
