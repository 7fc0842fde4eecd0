.PHONY: bench-test-kit
bench: bench-test-kit

bench-test-kit: all
	@scripts/install-packages bench
	bench/test_kit/many_cases.py build/bin/interlock
