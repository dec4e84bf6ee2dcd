"""Reads a table of hosts as spreadsheets save it. Whatever could be read two ways is refused."""

from __future__ import annotations

import csv
import io
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal

from encamp.errors import InputError, Problem

_DELIMITERS = (",", ";", "\t", "|")
_NAME_COLUMNS = ("name", "hostname", "host", "host_name")
_TOTALS = ("total", "totals", "sum", "subtotal", "grand total")
_NEVER_NUMBERS = ("name", "address", "user", "key")

_WIDE = {0xFF0B + offset: letter for offset, letter in enumerate("+,-./0123456789")}
_NUMERIC = re.compile(r"[-+]?[0-9]+([.,' \u2019][0-9]+)*")
_FOUR_PARTS = re.compile(r"[0-9]+(\.[0-9]+){3}")  # an IP address
_GROUPED = re.compile(r"[-+]?[1-9][0-9]{0,2}(?P<by>[.,' \u2019])[0-9]{3}(?P<more>((?P=by)[0-9]{3})*)([.,][0-9]+)?")
_DECIMAL = re.compile(r"[-+]?[0-9]+(?P<mark>[.,])[0-9]+")
_DECIMAL_WITH_UNIT = re.compile(r"([0-9]+),([0-9]{1,2} ?[KMGTP]i?B)", re.IGNORECASE)
_SCIENTIFIC = re.compile(r"[-+]?[0-9]([.,][0-9]+)?E[-+]0[0-9]")
# From twelve digits on, a sheet keeps only the first few of a number, such as a serial.
_DAMAGED = re.compile(r"[0-9]([.,][0-9]+)?E\+[1-9][0-9]+|#{3,}|#(N/A|REF!|VALUE!|NAME\?|DIV/0!|NUM!|NULL!)")


@dataclass
class Row:
    line: int
    cells: dict[str, str]


def has_header(text: str) -> bool:
    return _find_header(text) is not None


def read(text: str, shown: str) -> list[Row]:
    """The rows below the header, by column. Each has a `name`, and leaves its empty cells out."""
    found = _find_header(text)
    if found is None:
        fix = "give the file a header row, such as name,address,memory_mb"
        raise InputError(Problem(f"no column is called `name`; {fix}", shown))
    first, delimiter, header = found
    problems = [
        Problem(f"two columns are called {name!r}; rename one", shown, first)
        for name in header
        if name and header.count(name) > 1
    ]
    rows = []
    for line, cells in _records(text, delimiter, shown):
        if line <= first or not any(cells) or _header(cells) == header:
            continue
        row = Row(line, {name: cell for name, cell in zip(header, cells, strict=False) if name and cell})
        if next(filter(None, cells)).lower().rstrip(":") in _TOTALS or re.match(r"#(?!##)", cells[0]):
            continue
        problems += (Problem(fault, shown, line) for fault in _faults(header, cells, delimiter, row))
        rows.append(row)
    problems += _read_numbers(rows, header, delimiter, shown)
    if problems:
        raise InputError(problems)
    return rows


def _records(text: str, delimiter: str, shown: str) -> Iterator[tuple[int, list[str]]]:
    # Strict, so that a quote which is never closed does not swallow the rows below it.
    spaced = re.sub(rf'(?<=[^\s"{delimiter}]") +(?={re.escape(delimiter)}|$)', "", text, flags=re.MULTILINE)
    reader = csv.reader(io.StringIO(spaced), delimiter=delimiter, skipinitialspace=True, strict=True)
    line = 1
    try:
        for cells in reader:
            yield line, [_tidy(cell) for cell in cells]
            line = reader.line_num + 1
    except csv.Error as error:
        fix = "a cell that starts with a quote must end with one, and double any inside"
        raise InputError(Problem(f"cannot be read as CSV ({error}); {fix}", shown, line)) from None


def _tidy(cell: str) -> str:
    cell = " ".join(re.sub("[\u200b\ufeff]", "", unicodedata.normalize("NFC", cell).translate(_WIDE)).split())
    if as_text := re.fullmatch(r'="(.*)"|\'([0-9][0-9.]*)', cell):  # how a sheet is told to leave digits alone
        return as_text[1] or as_text[2] or ""
    return cell.lower() if cell.lower() in ("true", "false") else cell


def _header(cells: Sequence[str]) -> list[str]:
    """Returns the columns' names as properties: `Memory (MB)` is memory_mb."""
    names = [re.sub(r"[^\w.:-]+", "_", cell.lower()).strip("_:") for cell in cells]
    while names and not names[-1]:
        names.pop()
    if found := next((name for name in _NAME_COLUMNS if name in names), None):
        names[names.index(found)] = "name"
    return names


def _find_header(text: str) -> tuple[int, str, list[str]] | None:
    """The first line that has a name column, and the delimiter that gives it the most columns."""
    for line, written in enumerate(text.split("\n", 100)[:100], 1):
        headers = [
            (_header(next(csv.reader([written[:65536]], delimiter=d, skipinitialspace=True), [])), d)
            for d in _DELIMITERS
        ]
        if named := [(header, delimiter) for header, delimiter in headers if "name" in header]:
            header, delimiter = max(named, key=lambda each: len(each[0]))
            return line, delimiter, header
    return None


def _faults(header: Sequence[str], cells: Sequence[str], delimiter: str, row: Row) -> Iterator[str]:
    if stray := [cell for column, cell in enumerate(cells) if cell and not any(header[column : column + 1])]:
        fix = f"name that column, or put quotes around a cell that holds {delimiter!r}"
        yield f"{stray[0]!r} is in a column that has no name; {fix}"
    elif "name" not in row.cells:
        yield "this row has no name; give it one, or delete it"
    elif len(cells) == 1 < len(header):
        yield f"{cells[0][:80]!r} is one cell, and the header has {len(header)}; separate them with {delimiter!r}"
    for name, cell in row.cells.items():
        if _DAMAGED.fullmatch(cell):
            yield f"{name} is {cell!r}: the spreadsheet has lost its value; make the column text, and enter it again"


def _read_numbers(rows: Sequence[Row], header: Sequence[str], delimiter: str, shown: str) -> list[Problem]:
    """Writes numbers plainly. A column with lists or versions in it, such as 1,2,5, is left as it is."""
    places: list[tuple[Row, str]] = []
    for name in (name for name in header if name not in _NEVER_NUMBERS):
        column = [row for row in rows if name in row.cells]
        for row in column:
            row.cells[name] = _bare(name, row.cells[name])
        numeric = [row for row in column if _NUMERIC.fullmatch(row.cells[name])]
        if all(_is_number(row.cells[name]) for row in numeric):
            places += [(row, name) for row in numeric]
        for row in (row for row in column if _SCIENTIFIC.fullmatch(row.cells[name])):
            row.cells[name] = f"{Decimal(row.cells[name].replace(',', '.')).normalize():f}"
    marks = {mark for row, name in places if (mark := _decimal_mark(row.cells[name]))}
    # Where commas are decimal, points may still be in versions such as 8.10. The other way round is no habit.
    decimal = "," if "," in marks else "." if marks or delimiter == "," else None
    problems = []
    for row, name in places:
        cell = row.cells[name]
        if mark := _decimal_mark(cell) or (decimal if re.search("[.,]", cell) else "."):
            is_unsure = "," in cell and not marks  # quoted in a file of commas, it could be either as well
            if not is_unsure:
                row.cells[name] = re.sub(f"[^-+0-9{mark}]", "", cell).replace(",", ".")
                continue
        readings = f"{re.sub('[.,]', '', cell)} or {cell.replace(',', '.').rstrip('0').rstrip('.')}"
        fix = "format the column without separators for thousands, or with other than three decimals"
        problems.append(Problem(f"{name} is {cell!r}, which could be {readings}; {fix}", shown, row.line))
    return problems


def _bare(name: str, cell: str) -> str:
    """Drops a unit that only repeats its column's: 2.4 GHz under `ghz`."""
    if found := re.fullmatch(rf"({_NUMERIC.pattern}) ?{re.escape(name.rpartition('_')[2])}", cell, re.IGNORECASE):
        return found[1]
    if found := _DECIMAL_WITH_UNIT.fullmatch(cell):
        return f"{found[1]}.{found[2]}"
    return re.sub("[.,]0$", "", cell) if name == "port" else cell


def _is_number(cell: str) -> bool:
    plain = re.fullmatch("[-+]?[0-9]+", cell)
    return bool(plain or _DECIMAL.fullmatch(cell) or _GROUPED.fullmatch(cell)) and not _FOUR_PARTS.fullmatch(cell)


def _decimal_mark(cell: str) -> str | None:
    """The mark that this number alone shows to be the decimal one."""
    if grouped := _GROUPED.fullmatch(cell):
        if fraction := grouped[4]:
            return fraction[0]
        return {".": ",", ",": "."}.get(grouped["by"]) if grouped["more"] else None
    found = _DECIMAL.fullmatch(cell)
    return found["mark"] if found else None
