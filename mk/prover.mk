.PHONY: bench-prover
bench: bench-prover

# One point: `make bench-prover BENCH="ring 2048"`, or any built-in's name with a rank count.
bench-prover: configure
	cmake --build build --target bench_prover
	build/bin/bench_prover $(BENCH)

# Many more and larger random programs than `make test` compares with the exhaustive explorer.
.PHONY: soak-prover
SEEDS ?= 10000,100000,20000
soak-prover:
	@scripts/install-packages build test
	cmake --preset release
	cmake --build build --target test_prove
	INTERLOCK_TEST_SEEDS=$(SEEDS) build/tests/bin/test_prove --gtest_filter='Differential.*Findings'
