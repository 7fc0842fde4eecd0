.PHONY: bench-rails
bench: bench-rails

# Needs the right to make network namespaces. Gloo comes with PyTorch. Options go in BENCH.
bench-rails: .venv/requirements.stamp
	@scripts/install-packages build test bench
	cmake --preset release
	cmake --build build --target bench_rails_interlock bench_openmpi
	PYTHONPATH=bench/collectives .venv/bin/python bench/rails/compare_rails.py $(BENCH)
