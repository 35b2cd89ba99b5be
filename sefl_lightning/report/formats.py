"""Figures, tables and frames as the bytes of files. Users' text stays text in each."""

import io
from typing import Any

import pandas as pd
from matplotlib.figure import Figure
from PIL import Image

from sefl_lightning.report.exhibits import Table
from sefl_lightning.storage.tables import inert

PRINT_DPI, PAGE_DPI = 300, 140
LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    # After a row's \\, a bare [ or * would be read as its argument.
    | {character: f"{{{character}}}" for character in "[]*"}
    | {character: f"${character}$" for character in "<>|"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"±": r"$\pm$", "−": "$-$", "—": "---", "α": r"$\alpha$"}
)


def as_png_and_pdf(figure: Figure) -> tuple[bytes, bytes]:
    png, pdf = io.BytesIO(), io.BytesIO()
    figure.savefig(png, format="png", dpi=PRINT_DPI, pil_kwargs={"compress_level": 3})
    figure.set_layout_engine("none")  # Laying it out again would take as long as drawing it.
    figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return png.getvalue(), pdf.getvalue()


def as_preview(png: bytes) -> tuple[bytes, int]:
    """A small copy for the page, and the width at which to show it."""
    image, small = Image.open(io.BytesIO(png)).convert("RGB"), io.BytesIO()
    width, height = (round(length * PAGE_DPI / PRINT_DPI) for length in image.size)
    image.resize((width, height), Image.Resampling.HAMMING).save(
        small, "WEBP", quality=80, method=1
    )
    return small.getvalue(), round(width * 100 / PAGE_DPI)


def as_latex(table: Table, comment: str) -> bytes:
    def line(cells: list[str]) -> str:
        return " & ".join(_one_line(cell).translate(LATEX) for cell in cells) + r" \\"

    alignment = "l" * table.text_columns + "r" * (len(table.header) - table.text_columns)
    if table.wraps:
        alignment = alignment[:-1] + r"p{0.75\linewidth}"
    lines = [
        f"% {_one_line(comment)}",
        r"% Needs \usepackage{booktabs}.",
        rf"\begin{{tabular}}{{{alignment}}}",
        *(r"\toprule", line(table.header), r"\midrule", *map(line, table.rows), r"\bottomrule"),
        "\\end{tabular}\n",
    ]
    return "\n".join(lines).encode(errors="replace")


def as_csv(frame: pd.DataFrame) -> bytes:
    def safe(cell: Any) -> Any:
        return inert(cell) if isinstance(cell, str) else cell

    text = frame.map(safe).rename(columns=safe).to_csv(index=False, lineterminator="\r\n")
    return text.encode(errors="replace")


def _one_line(text: str) -> str:
    return " ".join(text.split())
