"""A run's figures as Markdown tables and as a chart.

They come as {workload: {engine or "floor": (seconds, peak bytes)}}.
"""

from statistics import geometric_mean

from benchmarks.workloads import SUITES

TITLES = {
    "floor": "Floor",
    "mrframe": "mrframe",
    "duckdb": "DuckDB",
    "polars": "Polars",
    "ray_data": "Ray Data",
    "spark": "Spark",
}
STYLES = {  # a marker and a colour, so that either tells the engines apart
    "floor": ("|", "#777777"),
    "duckdb": ("o", "#e69f00"),
    "polars": ("s", "#0072b2"),
    "ray_data": ("^", "#009e73"),
    "spark": ("D", "#cc79a7"),
}


def tables(figures):
    sections = []
    for suite, workloads in SUITES.items():
        if rows := {name: figures[name] for name in workloads if figures.get(name)}:
            sections += [f"### {suite}", _times(rows), _summary(rows), _memory(rows)]
    return "\n\n".join(filter(None, sections))


def ratios(row):
    """Each time over mrframe's."""
    ours = row.get("mrframe")
    return {e: seconds / ours[0] for e, (seconds, _) in row.items() if ours and e != "mrframe"}


def _times(rows):
    def cell(row, engine):
        ratio = ratios(row).get(engine)
        return f"{row[engine][0]:.3f}" + (f" ({ratio:.1f}x)" if ratio and engine != "floor" else "")

    return _table("Seconds (over mrframe's)", rows, TITLES, cell)


def _memory(rows):
    engines = [engine for engine in TITLES if engine != "floor"]
    return _table("Peak MB", rows, engines, lambda row, engine: f"{row[engine][1] / 1e6:,.0f}")


def _summary(rows):
    peers = {name: ratios(row) for name, row in rows.items()}
    leads = {
        n: min(r["duckdb"], r["polars"])
        for n, r in peers.items()
        if {"duckdb", "polars"} <= r.keys()
    }
    if len(leads) < 2:
        return ""
    least = min(leads, key=leads.get)
    return (
        f"Over the faster of DuckDB and Polars on each: a geometric mean of "
        f"{geometric_mean(leads.values()):.2f}x, and at least {leads[least]:.2f}x ({least})."
    )


def _table(title, rows, engines, cell):
    engines = [engine for engine in engines if any(engine in row for row in rows.values())]
    lines = [[title, *map(TITLES.get, engines)], ["---"] * (1 + len(engines))]
    for name, row in rows.items():
        lines.append([name, *(cell(row, engine) if engine in row else "-" for engine in engines)])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def draw(figures, path):
    import matplotlib
    from matplotlib.figure import Figure

    rows = {name: ratios(row) for name, row in figures.items()}
    rows = {name: row for name, row in rows.items() if row.keys() - {"floor"}}
    figure = Figure(figsize=(8, 1.3 + 0.24 * len(rows)), layout="constrained")
    axes = figure.subplots()
    axes.axvline(1, color="black", linewidth=1.2, label="mrframe")
    for engine, (marker, colour) in STYLES.items():
        if points := [(row[engine], y) for y, row in enumerate(rows.values()) if engine in row]:
            axes.plot(*zip(*points, strict=True), marker, color=colour, label=TITLES[engine])
    axes.set(xscale="log", xlabel="Time over mrframe's: further right is slower")
    axes.set(yticks=range(len(rows)), yticklabels=list(rows), ylim=(len(rows) - 0.5, -0.5))
    axes.xaxis.set_major_locator(matplotlib.ticker.LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.minorticks_off()
    axes.grid(color="#e8e8e8")
    axes.spines[:].set_visible(False)
    figure.legend(loc="outside upper center", ncols=len(TITLES), frameon=False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": ""}):
        figure.savefig(path, metadata={"Date": None})
