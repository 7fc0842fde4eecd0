"""Turns rounds of timings into tables, and holds them against the targets."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from statistics import geometric_mean, median

from contenders import MPIS, NAMES, Job

KIB = 1024
NOISE = 0.95  # A ratio above this is not slower by more than noise.

Ratios = dict[int, float]


def size_text(size: int) -> str:
    for unit, name in ((KIB**3, "GiB"), (KIB**2, "MiB"), (KIB, "KiB")):
        if size >= unit and size % unit == 0:
            return f"{size // unit} {name}"
    return f"{size} B"


def time_text(microseconds: float) -> str:
    return f"{microseconds:.0f}" if microseconds >= 100 else f"{microseconds:#.3g}"


@dataclass
class Table:
    """One collective at one rank count: each contender's microseconds at each size, round by round."""

    collective: str
    rewritten: bool
    ranks: int
    cpus: int
    times: dict[str, dict[int, list[float]]] = field(default_factory=dict)

    def add(self, name: str, job: Job, microseconds: float) -> None:
        self.times.setdefault(name, {}).setdefault(job.size, []).append(microseconds)

    def ratios(self, above: Iterable[str], below: str) -> Ratios:
        """At each size, the median over rounds of the fastest of `above` divided by `below` in the same round."""
        peers = [self.times[name] for name in above if name in self.times]
        ratios = {}
        for size, ours in self.times.get(below, {}).items() if peers else ():
            fastest = min((peer[size] for peer in peers), key=median)
            ratios[size] = median(a / b for a, b in zip(fastest, ours, strict=True))
        return ratios

    def title(self) -> str:
        return f"{self.collective}, {self.ranks} ranks on {self.cpus} cores"

    def text(self) -> str:
        names = sorted(self.times, key=lambda name: NAMES.index(name) if name in NAMES else len(NAMES))
        sizes = sorted(self.times[names[0]])
        rows = [["", *map(size_text, sizes), "geomean"]]
        rows += [[name, *(time_text(median(self.times[name][size])) for size in sizes)] for name in names]
        variants = [name for name in names if name not in NAMES]
        comparisons = [(f"fastest MPI / {name}", self.ratios(MPIS, name)) for name in ("interlock", "shared")]
        for ours, other in [("interlock", "bare"), ("shared", "bare-shared"), *(("interlock", v) for v in variants)]:
            comparisons.append((f"{ours} / {other}", self.ratios([ours], other)))
        for label, ratios in comparisons:
            if ratios:
                rows.append([label, *(f"{ratios[s]:.2f}x" for s in sizes), f"{geometric_mean(ratios.values()):.2f}x"])
        width = max(len(row[0]) for row in rows)
        lines = [row[0].ljust(width) + "".join(cell.rjust(9) for cell in row[1:]) for row in rows]
        return "\n".join([f"{self.title()}, inputs {'rewritten' if self.rewritten else 'left alone'} (us)", *lines])


@dataclass(frozen=True)
class Target:
    label: str
    ratios: Ratios
    summarise: Callable[[Iterable[float]], float]
    limit: float

    def text(self) -> str:
        figure = self.summarise(self.ratios.values())
        at_most = self.summarise is max
        met = figure <= self.limit if at_most else figure >= self.limit
        sizes = [size for size, ratio in self.ratios.items() if ratio == figure and self.summarise in (min, max)]
        place = f" at {size_text(sizes[0])}" if sizes else ""
        bound = f"{'at most' if at_most else 'at least'} {self.limit:g}x"
        return f"{'met   ' if met else 'MISSED'}  {self.label}: {figure:.2f}x{place} ({bound})"


def between(ratios: Ratios, low: float, high: float = float("inf")) -> Ratios:
    return {size: ratio for size, ratio in ratios.items() if low <= size <= high}


def targets(table: Table) -> list[Target]:
    """The targets that a table speaks to. They are for inputs left alone."""
    title = table.title()
    speedups = table.ratios(MPIS, "interlock")
    if table.rewritten:
        return []
    if table.ranks > table.cpus:
        found = [Target(f"{title}, least speed-up over Open MPI", speedups, min, 1)]
    else:
        headline = table.collective == "all_reduce" and table.ranks == 2
        found = [
            Target(f"{title}, mean speed-up", speedups, geometric_mean, 2.5 if headline else 1.3),
            Target(f"{title}, least speed-up", speedups, min, 1.3 if headline else NOISE),
        ]
        if headline:
            overheads, shared = table.ratios(["interlock"], "bare"), table.ratios(MPIS, "shared")
            found += [
                Target(f"{title}, over the bare loop below 4 KiB", between(overheads, 0, 4 * KIB - 1), max, 2),
                Target(f"{title}, over the bare loop from 4 KiB", between(overheads, 4 * KIB), max, 1.2),
                Target(f"{title}, shared, speed-up from 4 to 256 KiB", between(shared, 4 * KIB, 256 * KIB), min, 4),
                Target(f"{title}, shared, speed-up above 256 KiB", between(shared, 256 * KIB + 1), min, 2.5),
            ]
    return [target for target in found if target.ratios]
