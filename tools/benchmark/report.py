"""What a suite takes and gives, and its results as Markdown and as a chart."""

from __future__ import annotations

import statistics
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Settings:
    build: Path
    sustained: bool
    tensors: Path | None


@dataclass
class Table:
    name: str
    unit: str
    ratios: list[tuple[str, str]] = field(default_factory=list)
    # The suite's chart shows this many of the first columns, or all of them if it is None.
    charted: int | None = None
    rows: dict[str, dict[str, float]] = field(default_factory=dict)
    # Values under 100 are printed with this many decimals, and larger ones with none.
    decimals: int = 1

    @property
    def columns(self) -> list[str]:
        return list(next(iter(self.rows.values())))

    def markdown(self) -> str:
        measured = [pair for pair in self.ratios if set(pair) <= set(self.columns)]
        ratios = {f"{a} / {b}": [row[a] / row[b] for row in self.rows.values()] for a, b in measured}
        lines = [["", *self.columns, *ratios], ["---", *["---:"] * (len(self.columns) + len(ratios))]]
        for index, (label, row) in enumerate(self.rows.items()):
            values = [f"{value:.0f}" if value >= 100 else f"{value:.{self.decimals}f}" for value in row.values()]
            lines.append([label, *values, *(f"{column[index]:.2f}" for column in ratios.values())])
        if ratios and len(self.rows) > 1:
            for label, summary in (("geometric mean", statistics.geometric_mean), ("lowest", min)):
                values = [f"{summary(column):.3f}" for column in ratios.values()]
                lines.append([label, *[""] * len(self.columns), *values])
        return f"## {self.name}: {self.unit}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)

    def plot(self, axes: Any) -> None:
        columns = self.columns[: self.charted]
        width = 0.8 / len(columns)
        for offset, column in enumerate(columns):
            places = [index - 0.4 + (offset + 0.5) * width for index in range(len(self.rows))]
            axes.bar(places, [row[column] for row in self.rows.values()], width, label=column)
        axes.set_xticks(range(len(self.rows)), list(self.rows), rotation=40, ha="right")
        axes.set(title=self.name, ylabel=self.unit)
        axes.margins(x=0.01, y=0.15)
        axes.legend(ncols=len(columns), loc="upper left", frameon=False, fontsize="small")


def draw(tables: list[Table], path: Path, hardware: str) -> None:
    """Draws a suite's chart, which has a panel for each of its tables that is charted."""
    from matplotlib.figure import Figure

    panels = [table for table in tables if table.charted != 0]
    if not panels:
        return
    widths = [max(3.5, 0.6 * len(table.rows)) for table in panels]
    figure = Figure(figsize=(max(sum(widths), 7), 4.5), layout="constrained")
    figure.suptitle(hardware)
    for table, axes in zip(panels, figure.subplots(1, len(panels), width_ratios=widths, squeeze=False)[0], strict=True):
        table.plot(axes)
    figure.savefig(path, dpi=90)
