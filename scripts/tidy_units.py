#!/usr/bin/env python3
"""Writes a compilation database with one entry for each source, and prints the sources, largest first."""

import json
import re
import sys
from pathlib import Path


def weight(source: Path) -> int:
    included = re.findall(r'#include "(/.*\.cp*)"', source.read_text())
    return sum(Path(file).stat().st_size for file in [str(source), *included])


def main(database: Path, folder: Path) -> None:
    project = Path(__file__).resolve().parents[1]
    entries = {
        Path(entry["file"]): entry
        for entry in json.loads(database.read_text())
        if Path(entry["file"]).is_relative_to(project) and "nanobind" not in entry["file"]
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "compile_commands.json").write_text(json.dumps(list(entries.values())))
    print(*sorted(entries, key=weight, reverse=True), sep="\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
