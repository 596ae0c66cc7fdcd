"""A report: sections of text, figures and tables that save themselves."""

import base64
import io
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd
from matplotlib.figure import Figure

from augfedcbt.files import atomic_write, write_text
from augfedcbt.report.style import house_style
from augfedcbt.tables import write_table

PAGE = "report.html"
FILES = "report"
_MANIFEST = ".written"


@dataclass
class Report:
    title: str
    lead: str
    alerts: list[str] = field(default_factory=list)
    sections: list[dict[str, Any]] = field(default_factory=list)
    figures: dict[str, Figure] = field(default_factory=dict)
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)

    def section(self, title: str, *paragraphs: str) -> None:
        self.sections.append({"title": title, "items": [{"text": text} for text in paragraphs]})

    def figure(self, name: str, figure: Figure, caption: str) -> None:
        self.figures[name] = figure
        pixels = round(96 * figure.get_figwidth())
        self.sections[-1]["items"].append({"figure": name, "caption": caption, "width": pixels})

    def table(self, name: str, table: pd.DataFrame, caption: str, most: int = 100) -> None:
        """The page shows the first `most` rows, and the CSV file has all."""
        self.tables[name] = table
        if len(table) > most:
            caption += f" The first {most} of {len(table):,} rows; the CSV file has all."
        cells = table.head(most).astype(object).map(_shown).to_numpy().tolist()
        numeric = [dtype.kind in "iuf" for dtype in table.dtypes]
        self.sections[-1]["items"].append(
            {"table": name, "caption": caption, "header": list(table.columns), "rows": cells}
            | {"numeric": numeric}
        )

    def save(self, folder: Path) -> Path:
        """Write the page, and beside it every figure and table. Others' files there are kept."""
        files, images = folder / FILES, {}
        for name, figure in self.figures.items():
            png, svg = _rendered(figure)
            images[name] = base64.b64encode(svg).decode()
            for suffix, content in {"png": png, "svg": svg}.items():
                with atomic_write(files / f"{name}.{suffix}") as stream:
                    stream.write(content)
        for name, table in self.tables.items():
            write_table(files / f"{name}.csv", table)
        written = [f"{name}.{suffix}" for name in self.figures for suffix in ("png", "svg")]
        _forget_others(files, written + [f"{name}.csv" for name in self.tables])
        pages = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True)
        page = pages.get_template("page.html.jinja").render(report=self, images=images, files=FILES)
        write_text(folder / PAGE, page)
        return folder / PAGE


def _rendered(figure: Figure) -> tuple[bytes, bytes]:
    png, svg = io.BytesIO(), io.BytesIO()
    with house_style():
        figure.savefig(png, format="png", dpi=150, pil_kwargs={"compress_level": 3})
        figure.set_layout_engine("none")
        figure.savefig(svg, format="svg", metadata={"Date": None})
    return png.getvalue(), svg.getvalue()


def _forget_others(files: Path, written: list[str]) -> None:
    """Remove what an earlier report wrote and this one does not have."""
    manifest = files / _MANIFEST
    earlier = set(manifest.read_text().splitlines()) if manifest.exists() else set()
    for path in files.iterdir():
        if path.name in earlier - set(written):
            path.unlink()
    write_text(manifest, "\n".join(written))


def _shown(cell: Any) -> str:
    if isinstance(cell, float):
        return "" if pd.isna(cell) else f"{cell:.3g}" if abs(cell) < 0.1 else f"{cell:.3f}"
    return "" if cell is None else str(cell)
