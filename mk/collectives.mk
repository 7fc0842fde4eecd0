.PHONY: bench-collectives
bench: bench-collectives

# Options go in BENCH, such as `make bench-collectives BENCH=--quick`.
bench-collectives:
	@scripts/install-packages build test bench
	cmake --preset release
	cmake --build build --target bench_collectives
	bench/collectives/compare.py $(BENCH)
