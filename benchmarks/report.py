"""Writes the measured figures into docs/performance.md, and draws the README's chart."""

import re
from pathlib import Path

from benchmarks.comparisons import COMPARISONS, Comparison

Results = dict[str, dict[str, dict[str, float]]]  # Comparison, then contender, then figure.
DOCS = Path(__file__).parents[1] / "docs"
OURS = "tfio"


def _time(comparison: Comparison, peer: str, contenders: dict[str, dict[str, float]]) -> str:
    """tfio's seconds, and whatever else the comparison is about."""
    ours, theirs = contenders[OURS], contenders[peer]
    notes = []
    if comparison.shows_bytes:
        notes.append(f"{ours['bytes_read'] / 1e6:.1f} MB fetched")
    if peer in comparison.peer_links and "loopback_bytes" in theirs:
        notes.append(f"traffic {ours['loopback_bytes'] / theirs['loopback_bytes']:.2f}x")
    if "gil_seconds_per_gb" in ours:
        notes.append(f"processor {ours['processor_seconds_per_gb']:.2f} s/GB")
        notes.append(f"GIL {ours['gil_seconds_per_gb']:.3f} s/GB")
    if "models_fetched" in ours:
        notes.append(f"{ours['models_fetched']:.3f} models fetched")
    return f"{ours['seconds']:.2f}" + (f" ({', '.join(notes)})" if notes else "")


def _memory(figures: dict[str, float]) -> str:
    if "models_fetched" in figures:
        return f"{figures['private_bytes'] / 1e6:,.0f} private in each"
    helper = figures.get("helper_bytes")
    peak = f"{figures['peak_bytes'] / 1e6:,.0f}" if "peak_bytes" in figures else ""
    return peak + (f" + {helper / 1e6:.0f}" if helper else "")


def rows(comparison: Comparison, contenders: dict[str, dict[str, float]]) -> list[str]:
    lines: list[str] = []
    for peer in filter(contenders.__contains__, comparison.peers):
        theirs = contenders[peer]
        ratio = theirs["ratio"]
        spread = f"{theirs['low_quartile']:.2f}-{theirs['high_quartile']:.2f}"
        paired = f"{ratio:.2f} ({spread}, n={theirs['pairs']})"
        cells = ["", "", "", peer, f"{theirs['seconds']:.2f}", paired, ""]
        if not lines:
            whole_process = comparison.name == "inspect"
            memory = "" if whole_process else _memory(contenders[OURS])
            cells[:3] = comparison.title, _time(comparison, peer, contenders), memory
            if comparison.target:
                cells[-1] = f"{comparison.target:g}" + ", missed" * (ratio > comparison.target)
        lines.append(f"| {' | '.join(cells)} |")
    return lines


def write_table(results: Results) -> None:
    header = "| Job | tfio (s) | Peak memory (MB) | Against | Its time (s) | Ratio | Goal |"
    lines = [header, "|---" * 7 + "|"]
    measured = [comparison for comparison in COMPARISONS if comparison.name in results]
    lines += [row for each in measured for row in rows(each, results[each.name])]
    page = DOCS / "performance.md"
    table = "\n".join(lines) + "\n"
    page.write_text(re.sub(r"(?m)^\| Job \|.*\n(\|.*\n)*", lambda _: table, page.read_text()))


def draw_chart(results: Results) -> None:
    import matplotlib.pyplot as plt

    charted = [comparison for comparison in COMPARISONS if comparison.charted]
    charted = [comparison for comparison in charted if comparison.name in results]
    figure, axes = plt.subplots(figsize=(10, 0.62 * len(charted) + 0.7), layout="constrained")
    for row, comparison in enumerate(charted):
        bars = [(OURS, -0.19, "#1f6feb"), (next(iter(comparison.peers)), 0.19, "#b1bac4")]
        for name, shift, colour in bars:
            seconds = results[comparison.name][name]["seconds"]
            bar = axes.barh(row + shift, seconds, 0.36, color=colour)
            axes.bar_label(
                bar, [f"{seconds:.2f} s  {name.replace('`', '')}"], padding=4, fontsize=9
            )
    axes.set_yticks(range(len(charted)), [each.title.replace("`", "") for each in charted])
    axes.invert_yaxis()
    axes.margins(x=0.9)
    axes.set_xlabel("Seconds; shorter is better. The model is 1.04 GB.")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(DOCS / "performance.png", dpi=110, metadata={"Software": None})
