"""One spreadsheet, saved as CSV by LibreOffice in two locales."""

import subprocess

import pytest

from support.gateway import environment

SCHEMA = {
    "type": "object",
    "required": ["sku", "note"],
    "additionalProperties": False,
    "properties": {
        "sku": {"type": "string"},
        "unit_price": {"type": "number"},
        "day": {"type": "string", "format": "date"},
        "paid": {"type": "boolean"},
        "note": {"type": ["string", "null"]},
    },
}
RECORDS = [
    {"sku": "00731", "unit_price": 1234.5, "day": "2026-04-03", "paid": True, "note": 'Größe 5", a;b'},
    {"sku": "B-2", "unit_price": -0.25, "day": "2026-12-31", "paid": False, "note": None},
]
# The styles name no language, so the locale decides how each value is written.
STYLES = """
<number:number-style style:name="float-form">
 <number:number number:decimal-places="2" number:min-integer-digits="1" number:grouping="true"/>
</number:number-style>
<number:boolean-style style:name="boolean-form"><number:boolean/></number:boolean-style>
<number:date-style style:name="date-form" number:automatic-order="true" number:format-source="language">
 <number:month/><number:text>/</number:text><number:day/><number:text>/</number:text><number:year/>
</number:date-style>
<style:style style:name="date" style:family="table-cell" style:data-style-name="date-form"/>
<style:style style:name="float" style:family="table-cell" style:data-style-name="float-form"/>
<style:style style:name="boolean" style:family="table-cell" style:data-style-name="boolean-form"/>
"""


def cell(name, value):
    if value is None:
        return "<table:table-cell/>"
    if name == "day":
        attributes = f'table:style-name="date" office:value-type="date" office:date-value="{value}"'
        return f"<table:table-cell {attributes}/>"
    if isinstance(value, str):
        return f'<table:table-cell office:value-type="string"><text:p>{value}</text:p></table:table-cell>'
    kind, key = ("boolean", "boolean-value") if isinstance(value, bool) else ("float", "value")
    attributes = f'table:style-name="{kind}" office:value-type="{kind}" office:{key}="{str(value).lower()}"'
    return f"<table:table-cell {attributes}/>"


def spreadsheet():
    header = ["SKU", "Unit price", "Day", "Paid", "Note"]
    rows = [[("", "Orders, April")], [("", None)], [("", name) for name in header]]
    rows += [RECORDS[0].items(), [("", None)], RECORDS[1].items()]
    table = "".join(
        f"<table:table-row>{''.join(cell(*each) for each in row)}</table:table-row>" for row in rows
    )
    spaces = {name: name for name in ("office", "table", "text", "style")} | {"number": "datastyle"}
    declared = " ".join(
        f'xmlns:{k}="urn:oasis:names:tc:opendocument:xmlns:{v}:1.0"' for k, v in spaces.items()
    )
    return (
        f'<?xml version="1.0" encoding="UTF-8"?><office:document {declared} office:version="1.2" '
        'office:mimetype="application/vnd.oasis.opendocument.spreadsheet">'
        f"<office:automatic-styles>{STYLES}</office:automatic-styles><office:body><office:spreadsheet>"
        f'<table:table table:name="a">{table}</table:table>'
        "</office:spreadsheet></office:body></office:document>"
    )


def save(folder, locale, form):
    (folder / "orders.fods").write_text(spreadsheet())
    command = ["soffice", f"-env:UserInstallation={(folder / 'profile').as_uri()}", "--headless"]
    env = environment({"LC_ALL": f"{locale}.UTF-8", "HOME": str(folder)})
    subprocess.run([*command, "--convert-to", form, "orders.fods"], cwd=folder, env=env, check=True)
    return (folder / "orders").with_suffix("." + form.split(":")[0]).read_bytes()


# The filter's options are the delimiter, the quote and the charset: 76 is UTF-8, and 1 is Windows-1252.
@pytest.mark.parametrize(
    ("locale", "options", "spelling", "setting"),
    [
        ("en_US", "44,34,76", b'"1,234.50",4/3/26,TRUE', {"date_format": "%m/%d/%y"}),
        ("de_DE", "59,34,1", b"1.234,50;03.04.26;WAHR", {"date_format": "%d.%m.%y", "charset": "cp1252"}),
    ],
)
def test_each_locale_lands_the_same_records(gateway, tmp_path, locale, options, spelling, setting):
    saved = save(tmp_path, locale, f"csv:Text - txt - csv (StarCalc):{options}")
    assert spelling in saved
    gateway.add_table("meal", SCHEMA)
    refusal = gateway.acme.post("meal", saved, {"Content-Type": "text/csv"})
    assert (refusal.status, refusal.json["detail"][:15]) == (400, "line 4, column ")
    gateway.add_table("meal", SCHEMA, csv=setting)
    gateway.run("rejects", "replay", "meal", "--all")
    assert gateway.landed("meal") == RECORDS


@pytest.mark.parametrize("form", ["xlsx", "ods"])
def test_a_workbook_is_told_to_become_csv(gateway, tmp_path, form):
    reply = gateway.acme.request("PUT", f"/api/meal/orders.{form}", save(tmp_path, "en_US", form))
    assert (reply.status, "as CSV" in reply.json["detail"]) == (415, True)
