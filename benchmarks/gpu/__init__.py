"""The checks that `benchmarks.gpu_check` runs, and the imitation of a GPU that lets them run on a CPU."""
