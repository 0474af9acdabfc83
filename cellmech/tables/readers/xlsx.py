"""The parts of an xlsx file that hold its cells, streamed by lxml.

openpyxl's own loader checks all the rest too, and so refuses a workbook for a misspelt view or an odd font. It also
flattens raised text, and cannot tell an empty cell from a formula that was never calculated.
"""

import posixpath
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple
from zipfile import ZipFile

from lxml import etree
from lxml.etree import _Element as Element
from openpyxl.utils.cell import coordinate_to_tuple, range_boundaries
from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH, from_ISO8601, to_excel
from openpyxl.utils.escape import unescape

from cellmech.tables.readers.cell_format import built_in_format, shown_number
from cellmech.tables.readers.runs import Run, Style, join_runs
from cellmech.tables.table import Merge

_TRUE = ("1", "true")
_STYLES: dict[str, Style] = {"superscript": "raised", "subscript": "lowered"}


class Sheet(NamedTuple):
    name: str
    part: str
    is_visible: bool


class Cell(NamedTuple):
    """Rows and columns count from 0. `result` is what a formula saved, and None where it saved nothing."""

    row: int
    column: int
    text: str
    is_formula: bool
    result: str | None


class Book:
    def __init__(self, archive: ZipFile) -> None:
        self._archive = archive
        # Some programs write other capitals than they refer to, or Windows' slashes.
        self._names = {name.replace("\\", "/").lstrip("/").lower(): name for name in archive.namelist()}
        main = dict(self._links("").values()).get("officeDocument", "xl/workbook.xml")
        links = self._links(main)
        self._part_of_kind = dict(links.values())
        self.sheets: list[Sheet] = []
        self.epoch, self.asks_for_calculation = WINDOWS_EPOCH, False
        for element in self._elements(main, "sheet", "workbookPr", "calcPr"):
            fields = {etree.QName(name).localname: value for name, value in element.items()}
            if fields.get("date1904") in _TRUE:
                self.epoch = MAC_EPOCH
            if fields.get("fullCalcOnLoad") in _TRUE:
                self.asks_for_calculation = True
            kind, part = links.get(fields.get("id", ""), ("", ""))
            if kind == "worksheet":
                self.sheets.append(Sheet(fields.get("name", ""), part, fields.get("state", "visible") == "visible"))

    def contents(self, sheet: Sheet) -> Iterator[Cell | Merge]:
        """Streams a sheet's cells that have text or a formula, and then its merged blocks."""
        row = 0
        for element in self._elements(sheet.part, "row", "mergeCell"):
            if "ref" in element.attrib:
                left, top, right, bottom = range_boundaries(element.get("ref"))
                yield Merge(top - 1, left - 1, bottom - 1, right - 1)
                continue
            row, column = int(float(element.get("r", row + 1))), 0
            for cell in element.iterchildren("{*}c"):
                row, column = coordinate_to_tuple(cell.get("r")) if cell.get("r") else (row, column + 1)
                text, is_formula = self._text(cell), cell.find("{*}f") is not None
                if text or is_formula:
                    # The type "str" with no value is a formula whose result is the empty text.
                    result = cell.findtext("{*}v") or (text if text or cell.get("t") == "str" else None)
                    yield Cell(row - 1, column - 1, text, is_formula, result)

    def _text(self, cell: Element) -> str:
        kind, value = cell.get("t", "n"), cell.findtext("{*}v")
        if (inline := cell.find("{*}is")) is not None:
            return _rich_text(inline)
        if not value or not value.strip():
            return ""
        if kind == "s":
            return self._strings[int(value)]
        if kind == "b":
            return "TRUE" if value in _TRUE else "FALSE"
        number_format = self._formats.get(int(cell.get("s") or 0), "General")
        if kind == "d":
            serial = to_excel(from_ISO8601(value), self.epoch)
            return shown_number(str(serial), number_format, self.epoch, is_date=True)
        return shown_number(value, number_format, self.epoch) if kind == "n" else _unescaped(value)

    @cached_property
    def _strings(self) -> list[str]:
        part = self._part_of_kind.get("sharedStrings", "xl/sharedstrings.xml")
        return [_rich_text(item) for item in self._elements(part, "si")]

    @cached_property
    def _formats(self) -> dict[int, str]:
        """Gives the number format of each style. A workbook need not have any."""
        part = self._part_of_kind.get("styles", "xl/styles.xml")
        custom, numbers = {}, []
        for element in self._elements(part, "numFmts", "cellXfs") if part in self._names else ():
            for item in element.iterchildren("{*}numFmt"):
                custom[int(item.get("numFmtId"))] = item.get("formatCode", "")
            numbers += [int(style.get("numFmtId") or 0) for style in element.iterchildren("{*}xf")]
        return {style: custom.get(number) or built_in_format(number) for style, number in enumerate(numbers)}

    def _links(self, part: str) -> dict[str, tuple[str, str]]:
        """Gives the kind and the name of each part that a part refers to, by the reference's id."""
        folder, name = posixpath.split(part)
        links = {}
        for link in self._elements(posixpath.join(folder, "_rels", f"{name}.rels"), "Relationship"):
            target = posixpath.normpath(posixpath.join(folder, link.get("Target", "").replace("\\", "/")))
            links[link.get("Id")] = (posixpath.basename(link.get("Type", "")), target.lstrip("/").lower())
        return links

    def _elements(self, part: str, *tags: str) -> Iterator[Element]:
        """Streams a part's elements with these tags. Strict workbooks have the same tags in another namespace."""
        with self._archive.open(self._names[part]) as stream:
            for _, element in etree.iterparse(stream, tag=[f"{{*}}{tag}" for tag in tags], resolve_entities="internal"):
                yield element
                element.clear()


def _rich_text(item: Element) -> str:
    runs = [Run(item.findtext("{*}t") or "")]
    runs += [Run(piece.findtext("{*}t") or "", _style(piece)) for piece in item.iterchildren("{*}r")]
    return _unescaped(join_runs(runs))


def _style(piece: Element) -> Style:
    strike, height = piece.find("{*}rPr/{*}strike"), piece.find("{*}rPr/{*}vertAlign")
    if strike is not None and strike.get("val", "1") in _TRUE:
        return "struck"
    return "plain" if height is None else _STYLES.get(height.get("val"), "plain")


def _unescaped(text: str) -> str:
    """Decodes escapes such as _x000D_, which count in UTF-16, and ends every line in a line feed."""
    if "_x" in text:
        text = unescape(text).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")
