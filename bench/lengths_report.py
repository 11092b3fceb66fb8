"""The tables and the chart of `docs/long-channels.md`, from the results of `bench.lengths`."""

from collections.abc import Callable, Iterable
from typing import Any

from matplotlib.figure import Figure

from bench.report import ROOT, fill, table

PAGE, CHART = ROOT / "docs/long-channels.md", ROOT / "docs/lengths.png"
SIDES = (1, 2, 4, 8)
# OpenAirInterface's channel_pipeline, the better of its two paths, in percent of the AVX-512 peak.
# Measured for this project on one core of an AMD Zen 5 (gcc 12 -O3), and not by bench.lengths.
OPEN_AIR_INTERFACE = {
    1: (22, 25, 29, 30),
    2: (36, 40, 44, 45),
    4: (50, 55, 63, 79),
    8: (64, 75, 125, 161),
    16: (73, 134, 226, 289),
    32: (135, 241, 385, 483),
    64: (244, 446, 703, 907),
    146: (379, 698, 1128, 1228),
    331: (542, 957, 1497, 2031),
}
Row = dict[str, Any]


def _grid(rows: list[Row], down: str, cell: Callable[[list[Row]], str]) -> str:
    """A column for each shape and a line for each value of `down`; `cell` gets the rows of both."""
    lines = []
    for value in sorted({row[down] for row in rows}):
        cells = ([r for r in rows if (r[down], r["antennas"]) == (value, n)] for n in SIDES)
        lines.append([f"{value:,}", *map(cell, cells)])
    return table(["taps" if down == "length" else down, *(f"{n}x{n}" for n in SIDES)], lines)


def _rate(row: Row, seconds: float) -> float:
    return row["block"] / seconds / 1e6


def _percent(row: Row) -> float:
    flops = 8 * row["antennas"] ** 2 * row["length"] * row["block"]
    return 100 * flops / row["seconds"] / row["peak_flops"]


def _quoted(row: Row) -> int:
    return OPEN_AIR_INTERFACE[row["length"]][SIDES.index(row["antennas"])]


def _lead(row: Row) -> tuple[float, str]:
    """How many times faster than the best peer, and which that is."""
    peer = min(row["peers"], key=lambda name: row["peers"][name]["seconds"])
    return row["peers"][peer]["seconds"] / row["seconds"], peer


def _speed(rows: list[Row]) -> str:
    (row,) = rows
    return f"{_rate(row, row['seconds']):,.{int(row['antennas'] > 1)}f} ({row['path']})"


def _over_quoted(rows: list[Row]) -> str:
    (row,) = rows
    return f"{_percent(row):,.0f} / {_quoted(row):,} = **{_percent(row) / _quoted(row):.2f}**"


def _over_peers(rows: list[Row]) -> str:
    lead, peer = min(map(_lead, rows))
    return f"{lead:.2f} ({peer.split()[-1]})" if lead < 2 else f"{lead:.1f} ({peer.split()[-1]})"


def _short(rows: list[Row]) -> str:
    return " / ".join(
        f"{_rate(row, row['seconds']):.{3 + (_rate(row, row['seconds']) >= 999)}g}" for row in rows
    )


def _auto_loss(rows: list[Row]) -> str:
    def loss(row: Row) -> float:
        seconds = row["seconds"]
        return seconds["auto"] / min(time for name, time in seconds.items() if name != "auto") - 1

    crossing = min(row["length"] for row in rows if row["path"] != "direct")
    return f"{max(0, *map(loss, rows)):.0%}; {crossing}"


def _ratio(top: str, bottom: str) -> Callable[[list[Row]], str]:
    return lambda rows: f"{rows[0]['seconds'][top] / rows[0]['seconds'][bottom]:.2f}"


def tables(saved: dict[str, Any]) -> dict[str, str]:
    """The page's generated parts, by the name of their marker."""
    facts, long = saved["conditions"], saved["peers"]
    versions = ", ".join(f"{name} {version}" for name, version in facts["versions"].items())
    skipped = {f"{peer} ({why})" for row in long for peer, why in row["skipped"].items()}
    return {
        "conditions": f"One core of {facts['cpu']}, {facts['isa']}; {versions}, "
        f"{', '.join(facts['blas'])}. Skipped: {'; '.join(sorted(skipped)) or 'none'}.\n",
        "speed": _grid(long, "length", _speed),
        "peers": _grid(long, "length", _over_peers),
        "quoted": _grid(
            [r for r in long if r["length"] in OPEN_AIR_INTERFACE], "length", _over_quoted
        ),
        "short speed": _grid(saved["short"], "length", _short),
        "short peers": _grid(saved["short"], "block", _over_peers),
        "auto": _grid(saved["auto"], "block", _auto_loss),
        "swaps": _grid(saved["swaps"], "length", _ratio("steady", "changing")),
        "fast fir": _grid(saved["fast_fir"], "length", _ratio("sub_filters", "auto")),
    }


def _curves(rows: list[Row]) -> Iterable[tuple[str, dict[int, float], dict[str, Any]]]:
    ours = {row["length"]: _rate(row, row["seconds"]) for row in rows}
    yield "tvmkern", ours, {"color": "black", "linewidth": 2.2, "marker": "o"}
    quoted = [row for row in rows if row["length"] in OPEN_AIR_INTERFACE]
    scaled = {row["length"]: ours[row["length"]] * _quoted(row) / _percent(row) for row in quoted}
    label = "OpenAirInterface (its share of peak on Zen 5 with AVX-512, times this peak)"
    yield label, scaled, {"color": "grey", "linestyle": "--"}
    for index, peer in enumerate(("copy + cgemm", "SciPy oaconvolve", "torch conv1d", "Intel IPP")):
        ran = [row for row in rows if peer in row["peers"]]
        rates = {row["length"]: _rate(row, row["peers"][peer]["seconds"]) for row in ran}
        if rates:
            yield peer, rates, {"color": f"C{index}", "marker": "s^vD"[index]}


def chart(saved: dict[str, Any]) -> Figure:
    """Speed against channel length, a panel for each shape."""
    figure = Figure(figsize=(11, 4.4), layout="constrained")
    panels = figure.subplots(1, len(SIDES), sharey=True)
    ticks = [4**power for power in range(7)]
    for side, axes in zip(SIDES, panels, strict=True):
        for label, rates, style in _curves([r for r in saved["peers"] if r["antennas"] == side]):
            axes.loglog(list(rates), list(rates.values()), label=label, markersize=3.5, **style)
        axes.set(title=f"{side}x{side}", xlabel="taps")
        axes.set_xticks(ticks, [str(tick) for tick in ticks], size=8)
        axes.yaxis.set_major_formatter("{x:g}")
        axes.minorticks_off()
        axes.grid(alpha=0.3)
    panels[0].set_ylabel("million samples a second, each antenna")
    facts = saved["conditions"]
    figure.suptitle(
        f"Dense int16 channels, blocks of 30,720; one core of {facts['cpu']}, {facts['isa']}"
    )
    figure.legend(
        *panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False
    )
    return figure


def write(saved: dict[str, Any]) -> str:
    """Put the tables in the page and draw the chart; returns the tables."""
    made = tables(saved)
    fill(PAGE, made)
    chart(saved).savefig(CHART, dpi=110)
    return "\n".join(f"{name}\n{text}" for name, text in made.items())
