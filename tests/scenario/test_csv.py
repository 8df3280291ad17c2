"""CSV and TSV, as people and programs save them."""

import csv
import gzip
import io
import json
import os
import random
import re
import subprocess
import zipfile

import pytest

from support.gateway import BINARY, ROOT, Gateway, environment, landfall

CSV = {"Content-Type": "text/csv"}
ORDER = {
    "type": "object",
    "required": ["sku"],
    "properties": {
        "sku": {"type": "string"},
        "count": {"type": "integer"},
        "unit_price": {"type": "number"},
        "paid": {"type": "boolean"},
        "day": {"type": "string", "format": "date"},
        "at": {"type": "string", "format": "date-time"},
        "size": {"enum": ["S", "M"]},
        "größe": {"type": "integer"},
        "code": {"type": ["integer", "string"]},
        "tags": {"type": "array"},
        "to": {"type": "object", "properties": {"city": {"type": "string"}, "floor": {"type": "integer"}}},
    },
}
CLEAN = "sku,count,unit_price,paid\n00731,2,1234.50,true\ncrêpe,,0.125,false\n"
RECORDS = (
    '{"sku":"00731","count":2,"unit_price":1234.50,"paid":true}\n'
    '{"sku":"crêpe","unit_price":0.125,"paid":false}\n'
)
GERMAN = "sku;count;unit_price;paid\n00731;2;1.234,50;WAHR\ncrêpe;;0,125;FALSCH\n"


def start(gateway, **settings):
    gateway.add_table("order", ORDER, **settings)
    gateway.acme = gateway.add_client("acme", grants={"*": ["write"]})
    return gateway.start()


@pytest.fixture(scope="module")
def acme(tmp_path_factory):
    gateway = start(Gateway(tmp_path_factory.mktemp("csv")))
    yield gateway.acme
    gateway.stop()


def landed(client, body, headers=CSV, table="order"):
    reply = client.post(table, body, headers)
    assert reply.status == 200, reply.body
    files = client.gateway.files("incoming", table)
    return "".join(path.read_text() for path in files if reply.json["id"] in path.name)


def send(gateway, *arguments, **options):
    env = {"LANDFALL_URL": gateway.url, "LANDFALL_KEY": gateway.acme.key}
    return gateway.run("send", "order", *arguments, env=env, **options)


SAVED = {
    "clean": CLEAN,
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r").rstrip(),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": GERMAN,
    "tabs": CLEAN.replace(",", "\t"),
    "unicode text": CLEAN.replace(",", "\t").encode("utf-16"),
    "sep": "\ufeffsep=^\r\n" + CLEAN.replace(",", "^"),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,,\n  \n"),
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "delimiters at the ends of records": CLEAN.replace("e\n", "e,\n"),
    "title": 'Orders, "March",,,\n,,,\nDay,2026-03-01\n# by; someone\n' + CLEAN,
    "title and semicolons": "Orders, March, 2026\n\n" + GERMAN,
    "names": CLEAN.replace("sku,count,unit_price", 'SKU ,\u00a0Count,"Unit\nPrice"'),
    "quoted": "".join(",".join(f'"{c}"' for c in line.split(",")) + "\n" for line in CLEAN.splitlines()),
    "padded": CLEAN.replace(",", ", ").replace("1234.50", '"1,234.50"'),
    "fenced": f"```csv\n{CLEAN}```\n",
    "capitals": CLEAN.replace("true", "TRUE").replace("false", "False"),
    "joined": CLEAN.replace("crêpe", "\ufeffsku,count,unit_price,paid\ncrêpe") + "\x1a",
}


@pytest.mark.parametrize("way", SAVED)
def test_every_way_of_saving_lands_the_same_records(acme, way):
    assert landed(acme, SAVED[way]) == RECORDS


@pytest.mark.parametrize(
    ("kind", "codec"),
    [
        ("text/tab-separated-values", "utf-8"),
        ("application/vnd.ms-excel", "utf-8"),
        ("application/octet-stream", "utf-8"),
        ('Text/CSV; header=present; charset="windows-1252"', "cp1252"),
    ],
)
def test_every_label_lands_the_same_records(acme, kind, codec):
    assert landed(acme, CLEAN.encode(codec), {"Content-Type": kind}) == RECORDS


@pytest.mark.parametrize(
    ("name", "cell", "member"),
    [
        ("count", "731000000000000017123", '"count":731000000000000017123'),
        ("count", " +007 ", '"count":7'),
        ("count", "1\u202f234", '"count":1234'),
        ("count", '"1,234,567"', '"count":1234567'),
        ("unit_price", "1.234", '"unit_price":1.234'),
        ("unit_price", '"\u2212,5"', '"unit_price":-0.5'),
        ("unit_price", "1'234.50", '"unit_price":1234.50'),
        ("unit_price", "1.5E+03", '"unit_price":1.5E+03'),
        ("unit_price", "(12.50)", '"unit_price":-12.50'),
        ("unit_price", "12.50-", '"unit_price":-12.50'),
        ("unit_price,count", '"1,234.5","12,000"', '"unit_price":1234.5,"count":12000'),
        ("unit_price,count", '"1.234,5",12.000', '"unit_price":1234.5,"count":12000'),
        ("paid", "0", '"paid":false'),
        ("day", "13/04/2026", '"day":"2026-04-13"'),
        ("day", "4/13/2026", '"day":"2026-04-13"'),
        ("day", "04.04.2026", '"day":"2026-04-04"'),
        ("day", "3 Apr 2026", '"day":"2026-04-03"'),
        ("day", "2026-04-03 00:00:00", '"day":"2026-04-03"'),
        ("at", "2026-04-03 08:15:00.25+01", '"at":"2026-04-03T08:15:00.25+01:00"'),
        ("at", "4/13/2026 12:15 AM UTC", '"at":"2026-04-13T00:15:00Z"'),
        ("size", " M ", '"size":"M"'),
        ("GRÖSSE", "5", '"größe":5'),
        ("code", "00731", '"code":"00731"'),
        ("code", "731", '"code":731'),
        ("tags", '"[1.0, ""a""]"', '"tags":[1.0,"a"]'),
        ("To.Floor", "3", '"to":{"floor":3}'),
        ("No. 2", " 5 ", '"No. 2":" 5 "'),
        ("note", '"a ""b"",\r\n\\"', r'"note":"a \"b\",\r\n\\"'),
    ],
)
def test_the_schema_decides_what_a_cell_is(acme, name, cell, member):
    assert landed(acme, f"sku,{name}\nx,{cell}\n") == f'{{"sku":"x",{member}}}\n'


def test_an_empty_cell_is_absent_unless_it_must_be_null(new_gateway):
    maybe = {"type": ["string", "null"]}
    inner = {"type": "object", "required": ["x"], "properties": {"x": maybe, "y": maybe}}
    gateway = new_gateway()
    properties = {"id": {"type": "integer"}, "a": maybe, "b": maybe, "must": inner, "may": inner}
    gateway.add_table("t", {"required": ["id", "a", "must"], "properties": properties})
    body = 'id,a,b,must.x,may.x,must.y,may.y\n1,,,,,,\n2,"","",,,,y\n'
    assert [json.loads(line) for line in landed(start(gateway).acme, body, table="t").splitlines()] == [
        {"id": 1, "a": None, "must": {"x": None}},
        {"id": 2, "a": None, "must": {"x": None}, "may": {"x": None, "y": "y"}},
    ]


def test_another_number_anywhere_in_the_file_shows_the_decimal_mark(acme):
    body = "sku;unit_price\n" + "a;1,234\n" * 5000 + "b;2,5\n"
    assert landed(acme, body) == '{"sku":"a","unit_price":1.234}\n' * 5000 + '{"sku":"b","unit_price":2.5}\n'


@pytest.mark.parametrize(
    ("body", "place", "cause"),
    [
        ('sku,day\n"a\r\nb",2026-01-01\r\n\r\nc,03/04/2026\n', (5, 2), "date_format"),
        ("sku,day\na,13/04/26\n", (2, 2), "century"),
        ('sku,count\na,"1,234"\n', (2, 2), "decimals or thousands"),
        ("sku;unit_price\na;1,234\nb;7\n", (2, 2), "decimals or thousands"),
        ("sku;unit_price\na;1.234\n", (2, 2), "decimals or thousands"),
        ("sku\tunit_price\na\t1.234\nb\t2,5\n", (2, 2), "decimals or thousands"),
        ("sku;unit_price\na;1.000,5\nb;1.234\nc;2.5\n", (3, 2), "decimals or thousands"),
        ("sku\tcount\na\t1.000\n", (2, 2), "decimals or thousands"),
        ("sku,count\na,1.23457E+11\n", (2, 2), "rounded"),
        ("sku,count,paid\na,1\n", (2, 3), "2 of the header's 3 cells"),
        ("sku,unit_price\na,1,5\n", (2, 3), "needs quotes"),
        ("sku,unit_price,note\na,2,\nb,1,5,\n", (3, 4), "needs quotes"),
        ("sku,unit_price,note\na,1,5,\nb,2,\n", (2, 4), "needs quotes"),
        (",sku,count\n0,a,1\n", (2, 1), "no name"),
        ('sku,count\na,1\n"b,2\nc,3\n', (3, 1), "never closed"),
        ('sku,count\n"a"x,1\nb,2\n', (2, 1), "quote"),
        ("sku,count,SKU\na,1,b\n", (1, 3), "same property"),
        ("sku,to,to.city\na,,b\n", (1, 3), "same property"),
        ("a,1\nb,2\n", (1, 1), "no header"),
        ("a,1\nsku,count\nb,2\n", (1, 1), "looks like a record"),
        ("sku,count\na,1\nb,2\nTotal,3\n", (4, 1), "total"),
        ("sku,count\na,3\nTotal,3\n", (3, 1), "total"),
        ("sku,counta,1b,2", (1, 1), "--data-binary"),
        (CLEAN.encode("cp1252"), (3, 1), "not UTF-8"),
        (CLEAN.encode("utf-16le"), (1, 1), "UTF-16"),
        ("", (1, 1), "empty"),
    ],
)
def test_what_is_unclear_is_refused_with_its_place_and_kept(acme, body, place, cause):
    reply = acme.post("order", body, CSV)
    assert (reply.status, reply.json["kept"]) == (400, True), reply.body
    assert reply.json["detail"].startswith("line {}, column {}: ".format(*place))
    assert cause in reply.json["detail"]


def test_a_record_may_be_called_total_and_a_file_may_have_no_rows(acme):
    assert landed(acme, "sku,count\nShell,1\nBP,2\nTotal,7\n").count("\n") == 3
    assert acme.post("order", "sku,count\n", CSV).json["accepted"] == 0


def test_commas_in_text_are_no_delimiter_where_the_schema_names_nothing(new_gateway):
    gateway = new_gateway()
    gateway.add_table("t", {"type": "object"})
    body = "name;note\n" + "x;a, b, c\n" * 3
    assert landed(start(gateway).acme, body, table="t") == '{"name":"x","note":"a, b, c"}\n' * 3


def test_a_million_columns_are_refused(acme):
    for body in ("sku" + ",c" * 10**6 + "\n", "sku\na" + "," * 10**6 + "\n"):
        reply = acme.post("order?dry_run=true", body, CSV)
        assert (reply.status, "at most 4096 columns" in reply.json["detail"]) == (400, True)


def test_a_workbook_is_told_to_become_csv(acme, tmp_path):
    with zipfile.ZipFile(tmp_path / "a.xlsx", "w") as book:
        book.writestr("xl/workbook.xml", "<workbook/>")
    for body in (tmp_path / "a.xlsx").read_bytes(), bytes.fromhex("d0cf11e0a1b11ae1") + bytes(99):
        for headers in CSV, {}, {"Content-Type": "application/vnd.ms-excel"}:
            reply = acme.post("order", body, headers)
            assert (reply.status, "save the sheet as CSV" in reply.json["detail"]) == (415, True)
    assert "as CSV" in send(acme.gateway, tmp_path / "a.xlsx", code=1).stderr
    assert "as CSV" in landfall("schema", "infer", tmp_path / "a.xlsx", code=1).stderr


def test_any_text_that_python_writes_comes_back(acme):
    chance = random.Random(1)
    for delimiter in ",;\t":
        texts = [
            "x" + "".join(chance.choices(',;\t"\r\n\\ é😀a', k=chance.randrange(40))) for _ in range(3000)
        ]
        file = io.StringIO()
        csv.writer(file, delimiter=delimiter).writerows([("count", "sku"), *enumerate(texts)])
        lines = landed(acme, file.getvalue()).split("\n")[:-1]
        assert [json.loads(line) for line in lines] == [{"count": n, "sku": t} for n, t in enumerate(texts)]


def test_a_setting_settles_it_and_a_replay_lands_the_file_once(new_gateway):
    gateway = start(new_gateway())
    body = "sku;count;day\ncafé;1.234;03/04/2026\n".encode("cp1252")
    keyed = CSV | {"Idempotency-Key": "k"}
    assert gateway.acme.post("order", body, keyed).status == 400
    gateway.configure(
        defaults={"csv": {"charset": "windows-1252", "decimal": "."}},
        tables={"order": {"csv": {"date_format": "%d/%m/%Y", "decimal": ","}}},
    )
    assert gateway.acme.post("order?dry_run=true", body, CSV).json["accepted"] == 1
    assert not gateway.landed("order")
    gateway.run("rejects", "replay", "order", "--all")
    assert gateway.acme.post("order", body, keyed).status == 200
    assert gateway.landed("order") == [{"sku": "café", "count": 1234, "day": "2026-04-03"}]


def test_a_bad_row_is_named_by_its_line_and_the_others_land(new_gateway):
    gateway = start(new_gateway(), on_invalid="split", transform={"drop": ["/paid"]})
    rows = 20000  # enough to be read in several pieces
    body = 'Title\nsku,count,paid\n"two\nlines",0,1\n' + "a,1,1\n" * rows + "\nb,n/a,1\nc,2,0\n"
    reply = gateway.acme.post("order", body, CSV)
    assert (reply.status, reply.json["accepted"]) == (207, rows + 2)
    errors = [(error["record"], error["line"], error["pointer"]) for error in reply.json["errors"]]
    assert errors == [(rows + 1, rows + 6, "/count")]
    gateway.add_table("order", ORDER | {"properties": ORDER["properties"] | {"count": {}}})
    gateway.run("rejects", "replay", "order", "--all")
    assert [record for record in gateway.landed("order") if record["sku"] != "a"] == [
        {"sku": "two\nlines", "count": 0},
        {"sku": "c", "count": 2},
        {"sku": "b", "count": "n/a"},
    ]


def test_a_row_that_does_not_fit_the_header_is_one_bad_record_in_a_split(new_gateway):
    gateway = start(new_gateway(), on_invalid="split")
    body = 'sku;unit_price;paid\n"a\nb";1\nc;1,234;1\nd;x;y;1\ne;n/a;1\nf;2,5;0\n'
    for _ in range(2):
        reply = gateway.acme.post("order", body, CSV | {"Idempotency-Key": "k"})
        errors = [(error["record"], error["line"], error["keyword"]) for error in reply.json["errors"]]
        assert (reply.status, errors) == (207, [(0, 2, "syntax"), (2, 5, "syntax"), (3, 6, "type")])
    cause = "line 2, column 3: this row has 2 of the header's 3 cells"
    [(kept, _)] = gateway.rejects("bad_records", "order")
    assert reply.json["errors"][0]["message"] == cause
    assert kept.decode().startswith(f'["a\\nb","1"] // {cause}\n')

    gateway.add_table("order", {})
    gateway.run("rejects", "replay", "order", "--all", code=None)
    assert [record["unit_price"] for record in gateway.landed("order")] == [1.234, 2.5, "n/a"]


@pytest.mark.parametrize("rows", ["1,cut\nin two\n2,b\n", "1,a\n2,b,c\n3,Total\n"])
def test_a_split_lands_nothing_that_a_broken_row_puts_in_doubt(new_gateway, rows):
    gateway = start(new_gateway(), on_invalid="split")
    assert gateway.acme.post("order", "count,sku\n" + rows, CSV).status == 400
    assert not gateway.landed("order")


@pytest.mark.parametrize(
    "setting",
    [{"date_format": "DD/MM/YYYY"}, {"date_format": "%d/%M/%Y"}, {"decimal": ";"}, {"delimiter": "tab"}],
)
def test_a_setting_that_cannot_work_does_not_load(new_gateway, setting):
    gateway = new_gateway()
    gateway.add_table("order", ORDER, csv=setting)
    done = gateway.run("check", code=None)
    assert done.returncode and f"tables.order.csv.{next(iter(setting))}" in done.stdout + done.stderr


def test_send_and_validate_follow_the_tables_settings(new_gateway):
    gateway = start(new_gateway(), csv={"date_format": "%m/%d/%y", "charset": "latin1"})
    text = "Title\nSKU\tDay\né\t03/04/26\n"
    (gateway.folder / "a.tsv").write_bytes(text.encode("latin1"))
    (gateway.folder / "b.CSV.gz").write_bytes(gzip.compress(text.encode("utf-16")))
    assert gateway.run("validate", "order", "a.tsv", "b.CSV.gz").stdout.count("1 record is valid") == 2
    send(gateway, "a.tsv", "b.CSV.gz")
    send(gateway, "-", "--charset", "utf-8", stdin=text)
    assert gateway.landed("order") == [{"sku": "é", "day": "2026-03-04"}] * 3


def test_send_lands_nothing_that_is_in_doubt_and_goes_on_once_it_is_mended(new_gateway):
    gateway = start(new_gateway())
    file = gateway.folder / "a.csv"
    file.write_text("sku;unit_price\na;1\nb;2\nc;1,234\nd;4\ne;5\nf;6\n")
    assert 'a.csv:4:2: "unit_price" has a number' in send(gateway, "a.csv", "--batch", 1, code=1).stderr
    assert {record["sku"] for record in gateway.landed("order")} <= {"a", "b"}
    file.write_text(file.read_text().replace("1,234", "1234"))
    send(gateway, "a.csv", "--batch", 1)
    assert sorted(record["unit_price"] for record in gateway.landed("order")) == [1, 2, 4, 5, 6, 1234]


def test_an_inferred_schema_takes_its_sample(new_gateway):
    gateway = new_gateway()
    body = (
        "Prices, March\n\nzip;n;price;ok;day;to.city;ip;note\n"
        "12345;1;1,5;TRUE;13.04.2026;Ulm;10.200.100.100;\n00731;2;2;FALSE;2026-04-14;Rom;10.200.100.101;x\n"
    )
    (gateway.folder / "a.csv").write_text(body)
    schema = json.loads(gateway.run("schema", "infer", "a.csv").stdout)
    assert {name: (rule["type"], rule.get("format")) for name, rule in schema["properties"].items()} == {
        "zip": ("string", None),
        "n": ("integer", None),
        "price": ("number", None),
        "ok": ("boolean", None),
        "day": ("string", "date"),
        "to": ("object", None),
        "ip": ("string", "ipv4"),
        "note": ("string", None),
    }
    assert "note" not in schema["required"]
    gateway.add_table("t", schema)
    assert landed(start(gateway).acme, body, table="t").startswith('{"zip":"12345","n":1,"price":1.5,')


def test_the_manuals_recipe_works_as_written(new_gateway):
    page = (ROOT / "docs/csv.md").read_text()
    recipe = re.search(r"```sh\n(.*?)```", page, re.S)[1]
    assert recipe.count("\n") <= 10
    before, after = recipe.split("# With the gateway running:")
    gateway = new_gateway()
    key = gateway.add_client("acme", grants={"price": ["write"]}).key
    env = environment({"PATH": f"{BINARY.parent}:{os.environ['PATH']}", "LANDFALL_KEY": key})
    subprocess.run(["sh", "-ec", before], cwd=gateway.folder, env=env, check=True)
    gateway.configure(**json.loads((gateway.folder / "landfall.json").read_text()))
    env["LANDFALL_URL"] = gateway.start().url
    subprocess.run(["sh", "-ec", after], cwd=gateway.folder, env=env, check=True)
    assert gateway.landed_text("price") == re.search(r"That lands `(.*?)`", page)[1] + "\n"
