.PHONY: bench-mpi bench-torch
bench: bench-mpi bench-torch

bench-mpi:
	@scripts/install-packages build test bench
	cmake --preset release
	cmake --build build --target bench_collectives test_mpi
	PYTHONPATH=bench/collectives python3 bench/adapters/compare_preload.py $(BENCH)

# Downloads distilgpt2 from Hugging Face. The part across rails needs the right to make network namespaces.
bench-torch: python
	@scripts/install-packages test bench
	PYTHONPATH=bench/collectives:examples/tensor_parallel:tests/python .venv/bin/python bench/adapters/compare_gloo.py $(BENCH)
