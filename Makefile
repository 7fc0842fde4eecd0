# `make` builds, `make demo` shows, `make test` tests. Each installs the Debian packages that it lacks.
.DEFAULT_GOAL := all
.PHONY: all configure demo test test-cpp bench lint format clean

configure:
	@scripts/install-packages build
	@test -f build/build.ninja || cmake --preset release

all: configure
	cmake --build build --target product

demo: all
	@scripts/demo

test: test-cpp

test-cpp:
	@scripts/install-packages build test
	cmake --preset release
	cmake --build build
	ctest --test-dir build --output-on-failure --parallel 2

lint: configure
	@scripts/install-packages lint
	scripts/lint

format:
	git ls-files -co --exclude-standard '*.cpp' '*.hpp' '*.h' '*.c' | xargs clang-format -i

clean:
	rm -rf build build-*

# Each part adds its own targets, and its own steps to `test`, `lint` and `bench`.
include $(sort $(wildcard mk/*.mk))
