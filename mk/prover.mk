.PHONY: bench-prover
bench: bench-prover

# One point: `make bench-prover BENCH="ring 2048"`, or any built-in's name with a rank count.
bench-prover: configure
	cmake --build build --target bench_prover
	build/bin/bench_prover $(BENCH)
