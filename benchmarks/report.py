"""Writes the measured figures into docs/performance.md, and draws the README's chart.

The page's table is the only record of them, so any of its rows can be measured again by itself.
"""

import re
import subprocess
from pathlib import Path

from benchmarks.comparisons import COMPARISONS, Comparison

DOCS = Path(__file__).parents[1] / "docs"
OURS = "tfio"
_HEADER = "| Job | tfio (s) | Peak memory (MB) | Against | Its time (s) | Ratio | Goal | Commit |"
_TABLE = re.compile(r"(?m)^\| Job \|.*\n.*\n((?:\|.*\n)*)")


def commit() -> str:
    """With a `+` if tfio's code has changed since."""

    def git(*words: str) -> str:
        return subprocess.check_output(["git", *words], cwd=DOCS.parent, text=True).strip()

    changes = git("status", "--porcelain", "tfio", "plugins")
    return git("rev-parse", "--short=7", "HEAD") + "+" * bool(changes)


def _time(comparison: Comparison, peer: str, contenders: dict[str, dict[str, float]]) -> str:
    """tfio's seconds, and whatever else the comparison is about."""
    ours, theirs = contenders[OURS], contenders[peer]
    notes = []
    if comparison.shows_bytes:
        notes.append(f"{ours['bytes_read'] / 1e6:.1f} MB fetched")
    if peer in comparison.peer_links and "loopback_bytes" in theirs:
        notes.append(f"traffic {ours['loopback_bytes'] / theirs['loopback_bytes']:.2f}x")
    if "gil_seconds_per_gb" in ours:
        return (
            f"{ours['gil_seconds_per_gb']:.3f} (of {ours['processor_seconds_per_gb']:.2f} in all)"
        )
    if "models_fetched" in ours:
        notes.append(f"{ours['models_fetched']:.3f} models fetched")
    return f"{ours[comparison.shown]:.2f}" + (f" ({', '.join(notes)})" if notes else "")


def _memory(figures: dict[str, float]) -> str:
    if "models_fetched" in figures:
        return f"{figures['private_bytes'] / 1e6:,.0f} private in each"
    helper = figures.get("helper_bytes")
    peak = f"{figures['peak_bytes'] / 1e6:,.0f}" if "peak_bytes" in figures else ""
    return peak + (f" + {helper / 1e6:.0f}" if helper else "")


def rows(comparison: Comparison, contenders: dict[str, dict[str, float]], commit: str) -> list[str]:
    lines: list[str] = []
    for peer in filter(contenders.__contains__, comparison.peers):
        theirs = contenders[peer]
        ratio = theirs["ratio"]
        spread = f"{theirs['low_quartile']:.2f}-{theirs['high_quartile']:.2f}"
        paired = f"{ratio:.2f} ({spread}, n={theirs['pairs']})"
        if comparison.ratio_of == "bytes_read":
            paired = f"{ratio:.4f} of the bytes"
        cells = ["", "", "", peer, f"{theirs[comparison.shown]:.2f}", paired, "", ""]
        if not lines:
            whole_process = comparison.name == "inspect"
            memory = "" if whole_process else _memory(contenders[OURS])
            cells[:3] = comparison.title, _time(comparison, peer, contenders), memory
            cells[-1] = commit
            if comparison.target:
                cells[-2] = f"{comparison.target:g}" + ", missed" * (ratio > comparison.target)
        lines.append(f"| {' | '.join(cells)} |")
    return lines


def publish(comparison: Comparison, lines: list[str]) -> None:
    """Replace one comparison's rows, and leave the others as they are."""
    page = DOCS / "performance.md"
    before, old, after = _TABLE.split(page.read_text())
    jobs = {_cells(job)[0]: job for job in re.split(r"(?m)^(?=\| [^ |])", old) if job}
    jobs[comparison.title] = "\n".join(lines) + "\n"
    table = "".join(jobs.get(each.title, "") for each in COMPARISONS)
    page.write_text(f"{before}{_HEADER}\n{'|---' * 8}|\n{table}{after}")
    if comparison.charted:
        _draw_chart([_cells(jobs[c.title]) for c in COMPARISONS if c.charted and c.title in jobs])


def _cells(job: str) -> list[str]:
    return [cell.strip() for cell in job.partition("\n")[0].split("|")[1:-1]]


def _draw_chart(charted: list[list[str]]) -> None:
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(figsize=(10, 0.62 * len(charted) + 0.7), layout="constrained")
    for row, (_, ours, _, peer, theirs, *_) in enumerate(charted):
        bars = [(OURS, ours, -0.19, "#1f6feb"), (peer, theirs, 0.19, "#b1bac4")]
        for name, seconds, shift, colour in bars:
            bar = axes.barh(row + shift, float(seconds), 0.36, color=colour)
            axes.bar_label(bar, [f"{seconds} s  {name.replace('`', '')}"], padding=4, fontsize=9)
    axes.set_yticks(range(len(charted)), [cells[0].replace("`", "") for cells in charted])
    axes.invert_yaxis()
    axes.margins(x=0.9)
    axes.set_xlabel("Seconds; shorter is better. The model is 1.04 GB.")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(DOCS / "performance.png", dpi=110, metadata={"Software": None})
