"""The smallest .xlsx and .ods files that hold some sheets, written as their standards describe."""

import datetime
import zipfile
from xml.sax.saxutils import escape, quoteattr

_MAIN = 'xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"'
_RELATION = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"


def write_workbook(path, **sheets):
    """Each sheet is a list of rows of numbers, texts, dates and None."""
    return write_parts(path, (xlsx_parts if path.suffix == ".xlsx" else ods_parts)(sheets))


def write_parts(path, parts):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
    return path


def xlsx_parts(sheets):
    def cell(value):
        if value is None:
            return "<c/>"
        if isinstance(value, datetime.date):  # a count of days, in the style of a date
            return f'<c s="1"><v>{(value - datetime.date(1899, 12, 30)).days}</v></c>'
        if isinstance(value, str):
            return f'<c t="inlineStr"><is><t>{escape(value)}</t></is></c>'
        return f"<c><v>{value}</v></c>"

    def relations(kind, targets):
        entries = (
            f'<Relationship Id="r{n}" Type="{_RELATION}/{kind}" Target="{target}"/>'
            for n, target in enumerate(targets)
        )
        return f"<Relationships>{''.join(entries)}</Relationships>"

    files = [f"worksheets/sheet{n}.xml" for n in range(len(sheets))]
    names = "".join(f'<sheet name="{x}" sheetId="{n}" r:id="r{n}"/>' for n, x in enumerate(sheets))
    parts = {
        "_rels/.rels": relations("officeDocument", ["xl/workbook.xml"]),
        "xl/workbook.xml": f'<workbook {_MAIN} xmlns:r="{_RELATION}"><sheets>{names}</sheets>'
        "</workbook>",
        "xl/_rels/workbook.xml.rels": relations("worksheet", files),
        "xl/styles.xml": f'<styleSheet {_MAIN}><cellXfs><xf numFmtId="0"/><xf numFmtId="14"/>'
        "</cellXfs></styleSheet>",
    }
    for file, rows in zip(files, sheets.values(), strict=True):
        body = "".join(f"<row>{''.join(map(cell, row))}</row>" for row in rows)
        parts[f"xl/{file}"] = f"<worksheet {_MAIN}><sheetData>{body}</sheetData></worksheet>"
    return parts


def ods_parts(sheets):
    def cell(value):
        if value is None:
            return "<table:table-cell/>"
        kind = {str: "string", datetime.date: "date"}.get(type(value), "float")
        attribute = "value" if kind == "float" else f"{kind}-value"
        stored = f'office:value-type="{kind}" office:{attribute}={quoteattr(str(value))}'
        return f"<table:table-cell {stored}/>"

    def table(name, rows):
        body = "".join(f"<table:table-row>{''.join(map(cell, x))}</table:table-row>" for x in rows)
        return f'<table:table table:name="{name}">{body}</table:table>'

    tables = "".join(table(*sheet) for sheet in sheets.items())
    return {
        "mimetype": "application/vnd.oasis.opendocument.spreadsheet",
        "META-INF/manifest.xml": "<manifest:manifest/>",
        "content.xml": "<office:document-content><office:body><office:spreadsheet>"
        f"{tables}</office:spreadsheet></office:body></office:document-content>",
    }
