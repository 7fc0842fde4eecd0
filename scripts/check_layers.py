#!/usr/bin/env python3
"""Checks that a folder of src includes only from itself and from the rows above it (docs/architecture.md).

Takes the project's root, which defaults to this checkout.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROWS = [
    ["support"],
    ["kernel", "protocol", "compute", "trace"],
    ["prove", "formats", "lower", "explore", "transport"],
    ["algorithms", "report"],
    ["runtime"],
    ["testkit", "capi"],
    ["cli", "mpi", "python"],
]
ROW_OF = {folder: number for number, row in enumerate(ROWS) for folder in row}

# A public header counts as part of the folder that implements it.
PUBLIC_HEADERS = {
    "support": "error.hpp export.h types.hpp",
    "kernel": "builder.hpp kernel.hpp",
    "prove": "prove.hpp",
    "formats": "formats.hpp promela.hpp",
    "lower": "tile.hpp tile_index.hpp",
    "transport": "job.hpp scheduler.hpp",
    "algorithms": "algorithms.hpp tile_builtins.hpp",
    "report": "check.hpp convert.hpp html.hpp report.hpp trace.hpp",
    "runtime": "call.hpp communicator.hpp loaded_kernel.hpp tile_runner.hpp",
    "capi": "interlock.h",
}
FOLDER_OF_HEADER = {header: folder for folder, headers in PUBLIC_HEADERS.items() for header in headers.split()}


def folder_of(path: Path) -> str | None:
    """For a path as an include names it, or as it lies below the root."""
    parts = path.parts[1:] if path.parts[0] in ("src", "include") else path.parts
    if parts[0] == "interlock":
        return FOLDER_OF_HEADER.get(parts[-1])
    return parts[0] if parts[0] in ROW_OF else None


def violations(root: Path) -> Iterator[str]:
    files = [file for top in ("include", "src", "python") for file in (root / top).rglob("*.[ch]*")]
    for file in sorted(file.relative_to(root) for file in files if file.suffix in (".c", ".h", ".cpp", ".hpp")):
        own = folder_of(file)
        if own is None:
            yield f"{file}: it belongs to no row; list it in scripts/check_layers.py"
            continue
        for number, line in enumerate((root / file).read_text().splitlines(), 1):
            match = re.match(r'\s*#\s*include\s*["<]([^">]+/[^">]+)[">]', line)
            if match is None:
                continue
            included = Path(match[1])
            other = folder_of(included)
            if ".." in included.parts:
                yield f"{file}:{number}: name {included} by its path below src"
            elif other is not None and other != own and ROW_OF[other] >= ROW_OF[own]:
                yield f"{file}:{number}: {own} may not include {included}, which is in {other}"
            elif other is not None and file.parts[0] == "include" and included.parts[0] != "interlock":
                yield f"{file}:{number}: a public header may not include {included}"


if __name__ == "__main__":
    found = list(violations(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parents[1]))
    sys.exit("\n".join(found) or 0)
