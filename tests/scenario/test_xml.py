"""XML bodies become JSON as the table's schema directs."""

import random

import pytest

from support.gateway import Gateway

XML = {"Content-Type": "application/xml"}
XSI = 'xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance"'
ORDER = {
    "type": "object",
    "properties": {
        "code": {"type": "string"},
        "qty": {"type": "integer"},
        "rate": {"type": ["number", "null"]},
        "paid": {"type": "boolean"},
        "item": {"type": "string"},
        "tag": {"type": "array", "items": {"type": "string"}},
        "lines": {"type": "array", "items": {"$ref": "#/$defs/line"}},
        "price": {
            "type": "object",
            "properties": {"currency": {"type": "string"}, "value": {"type": "number"}},
        },
        "@ref": {"type": "integer"},
        "erp:code": {"type": "integer"},
    },
    "$defs": {
        "line": {
            "type": "object",
            "properties": {"sku": {"type": "string"}, "n": {"type": "integer", "maximum": 9}},
        }
    },
}


@pytest.fixture(scope="module")
def acme(tmp_path_factory):
    gateway = Gateway(tmp_path_factory.mktemp("xml"))
    gateway.add_table("order", ORDER)
    gateway.add_table("series", {"type": "array", "items": {"type": "number"}})
    client = gateway.add_client("acme", grants={"*": ["write"]})
    gateway.start()
    yield client
    gateway.stop()


def converted(client, body, headers=XML, table="order"):
    reply = client.post(table, body, headers)
    assert reply.status == 200, reply.body
    return (
        (client.gateway.folder / f"landing/incoming/{table}/{reply.json['id']}.json").read_text().splitlines()
    )


@pytest.mark.parametrize(
    ("inside", "record"),
    [
        ("<code>00731</code><qty>2</qty><tag>red</tag>", '{"code":"00731","qty":2,"tag":["red"]}'),
        ("<tag>a</tag><qty>\n +007\n</qty><tag>b</tag>", '{"tag":["a","b"],"qty":7}'),
        ("<rate>72.500</rate><paid>1</paid>", '{"rate":72.500,"paid":true}'),
        ("<rate>-.5E3</rate><paid>False</paid>", '{"rate":-0.5E3,"paid":false}'),
        ("<code/><rate/><tag/><price/>", '{"code":"","rate":null,"tag":[],"price":{}}'),
        (f'<other xsi:nil="true" {XSI}/>', '{"other":null}'),
        ("<item><![CDATA[<b> & ]]>&amp; &#233;<!-- c --> </item>", '{"item":"<b> & & é "}'),
        ("<lines><line><n>1</n></line></lines>", '{"lines":[{"n":1}]}'),
        ('<lines><line n="1"/><line n="2"/></lines>', '{"lines":[{"n":1},{"n":2}]}'),
        ("<lines><sku>07</sku></lines>", '{"lines":[{"sku":"07"}]}'),
        ("<lines><n>1</n></lines><lines><n>2</n></lines>", '{"lines":[{"n":1},{"n":2}]}'),
        ("<tag><string>1</string></tag>", '{"tag":["1"]}'),
        ('<price currency="a&amp;b&#38;#38;">9.90</price>', '{"price":{"currency":"a&b&#38;","value":9.90}}'),
        ('<qty>1</qty><note lang="en">5</note>', '{"qty":1,"note":{"lang":"en","#text":"5"}}'),
        ('<a:qty xmlns:a="urn:a">1</a:qty><erp:code xmlns:erp="e">5</erp:code>', '{"qty":1,"erp:code":5}'),
        ('<lines count="2"><line n="1"/><line n="2"/></lines>', '{"lines":[{"n":1},{"n":2}]}'),
        ('<qty>1</qty><lines count="0"/>', '{"qty":1,"lines":[]}'),
        ('<tag count="1"><t>a</t></tag>', '{"tag":["a"]}'),
        ('<lines count="5"><line n="1"/></lines>', '{"lines":[{"n":1,"count":"5"}]}'),
        ('<lines sku="a"><line n="1"/><line/></lines>', '{"lines":[{"n":1,"sku":"a"},{"sku":"a"}]}'),
        ('<lines sku="a"><n>1</n></lines>', '{"lines":[{"sku":"a","n":1}]}'),
        ('<lines sku="a"/>', '{"lines":[{"sku":"a"}]}'),
        (f'<due xsi:nil="true" why="open" {XSI}/>', '{"due":{"why":"open","#text":null}}'),
        (f'<lines xsi:type="Gift" {XSI}><n>1</n></lines>', '{"lines":[{"n":1,"xsi:type":"Gift"}]}'),
        (f'<qty xsi:type="xsd:int" {XSI}>1</qty>', '{"qty":1}'),
        ("<item>a\rb\r\nc&#13;</item>", '{"item":"a\\nb\\nc\\r"}'),
        ("<who><code>1</code></who><qty>1</qty>", '{"who":{"code":"1"},"qty":1}'),
    ],
)
def test_the_schema_decides_types_and_lists(acme, inside, record):
    assert converted(acme, f"<order>{inside}</order>") == [record]


def test_attributes_are_fields_and_namespaces_are_not(acme):
    body = f'<order xmlns="urn:shop" {XSI} xsi:schemaLocation="urn:shop a.xsd" ref="4" qty="2" code="01"/>'
    assert converted(acme, body) == ['{"@ref":4,"qty":2,"code":"01"}']


@pytest.mark.parametrize("count", [1, 2, 3000])
@pytest.mark.parametrize(("root", "name"), [("orders", "order"), ("export", "item")])
def test_a_root_may_wrap_any_number_of_records(acme, root, name, count):
    records = "".join(f"<{name}><qty>{n}</qty></{name}>\n" for n in range(count))
    body = f'<{root} count="{count}">\n{records}</{root}>'
    assert converted(acme, body) == [f'{{"qty":{n}}}' for n in range(count)]


def test_a_wrapping_roots_attributes_land_in_each_record(acme):
    body = (
        '<orders code="07" site="north"><order qty="1"/><order site="south"/><order site="north"/></orders>'
    )
    assert converted(acme, body) == [
        '{"qty":1,"code":"07","site":"north"}',
        '{"site":"south","code":"07","orders@site":"north"}',
        '{"site":"north","code":"07"}',
    ]


@pytest.mark.parametrize(
    ("inside", "pointer", "words"),
    [
        ('<lines count="2"><line><n>1</n></line><line><n>10</n></line></lines>', "/lines/1/n", "at most 9"),
        ('<lines by="me"><line><n>10</n></line></lines>', "/lines/0/n", "at most 9"),
        ("<lines><line><n>10</n></line><total>1</total></lines>", "/lines", "an array"),
        ("<lines><n>1</n></lines><lines><line><n>10</n></line></lines>", "/lines/1", "not an array"),
        ('<rate currency="EUR">9.90</rate>', "/rate", "currency"),
        ('<tag lang="en"><t>red</t></tag>', "/tag/0", "lang"),
    ],
)
def test_an_attribute_hides_no_value_from_the_schema(acme, inside, pointer, words):
    reply = acme.post("order", f"<order><qty>1</qty>{inside}</order>", XML)
    assert reply.status == 422
    [error] = reply.json["errors"]
    assert error["pointer"] == pointer
    assert words in error["message"]


def test_every_value_of_a_random_document_lands_unless_it_is_refused(acme):
    dice = random.Random(3)
    names = ["lines", "line", "tag", "sku", "item", "price", "order", "other", "count"]
    values = []

    def value():
        values.append(f"v{len(values)}.")
        return values[-1]

    def element(name, depth):
        attributes = "".join(f' {each}="{value()}"' for each in dice.sample(names, dice.choice([0, 0, 1, 2])))
        nil = f' xsi:nil="true" {XSI}' if dice.random() < 0.1 else ""
        alike = dice.sample(names, dice.choice([1, 1, 3]))
        inside = "".join(element(dice.choice(alike), depth - 1) for _ in range(dice.randint(0, depth)))
        return f"<{name}{attributes}{nil}>{inside or dice.choice([value, str])()}</{name}>"

    landed = 0
    for _ in range(400):
        values.clear()
        body = element("orders", 3)
        reply = acme.post("order?dry_run=true", body, XML)
        assert reply.status in (200, 422) or "can hold nothing else" in reply.json["detail"], body
        if reply.status == 200 and values:
            text = "".join(converted(acme, body))
            assert [each for each in values if each not in text] == [], body
            landed += 1
    assert landed > 50


def test_a_nil_root_is_judged_as_null(acme):
    reply = acme.post("order", f'<order xsi:nil="true" {XSI}/>', XML)
    assert (reply.status, "not null" in reply.json["detail"]) == (422, True)


def test_an_empty_root_is_no_records_and_a_list_schema_makes_it_one(acme):
    assert acme.post("order", "<orders>\n</orders>", XML).json["accepted"] == 0
    assert acme.post("order", '<orders count="0"/>', XML).json["accepted"] == 0
    assert converted(acme, "<series><v>1</v><v>2.0</v></series>", table="series") == ["[1,2.0]"]


@pytest.mark.parametrize(
    ("declared", "codec", "content_type"),
    [
        ("UTF-8", "utf-8-sig", "text/xml"),
        ("ISO-8859-1", "utf-8-sig", "application/xml"),
        ("UTF-16", "utf-8-sig", "application/xml"),
        ("ISO-8859-1", "latin-1", "application/xml"),
        ("windows-1252", "cp1252", "application/vnd.shop+xml"),
        ("UTF-16", "utf-16", "application/xml"),
        ("UTF-16", "utf-16", "application/xml; charset=utf-16"),
        ("UTF-16", "utf-16le", "application/xml"),
        ("UTF-16", "utf-8", "application/xml"),
        ("ISO-8859-1", "utf-8", "application/xml; charset=utf-8"),
        ("UTF-8", "latin-1", "application/xml; charset=iso-8859-1"),
        ("ISO-8859-1", "latin-1", "application/xml; charset=iso-8859-1"),
    ],
)
def test_a_declared_encoding_is_followed(acme, declared, codec, content_type):
    body = f'<?xml version="1.0" encoding="{declared}"?>\r\n<order>\r\n\t<item>crêpe</item>\r\n</order>\r\n'
    assert converted(acme, body.encode(codec), {"Content-Type": content_type}) == ['{"item":"crêpe"}']


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (b'<!DOCTYPE order [<!ENTITY e "x">]><order><item>&e;</item></order>', "DOCTYPE"),
        (b"<order>\n<item>secret</order>", "expected </item>, for line 2"),
        (b"<order><item>secret", "cut off"),
        (b"<order><item>secret & chips</item></order>", "&amp;"),
        (b"<order><item>&secret;</item></order>", "an entity"),
        (b"<order><item><![CDATA[secret and more", "CDATA"),
        (b"<order><item>secret cr\xeape</item></order>", "encoding"),
        (b'<?xml version="1.0" encoding="ISO-8859-7"?><order>secret \xae</order>', "encoding"),
        (b'<?xml version="1.0" encoding="secret"?><order/>', "encoding is unknown"),
        (b"<order>\r\r<item>secret</order>", "for line 3"),
        (b'<orders count="3"><order qty="1"/><order qty="2"/></orders>', "count attribute of <orders>"),
        (b'\n<?xml version="1.0"?><order/>', "very first"),
        (b"<order><a:qty>1</a:qty></order>", "prefix"),
        (b"<order/><order/>", "one root"),
        (b'<order qty="1"/>\0<order qty="2"/>', "control character"),
        (b'<?xml version="1.0" encoding="UTF-8"?><order qty="1"/>\xe9<order qty="2"/>', "encoding"),
        (
            b'<orders><order qty="1"/><order qty="2"/><total>2</total></orders>',
            "<total> stands among <order>",
        ),
        (b'<orders><order qty="1"/><order qty="2"/>secret</orders>', "loose text"),
        (b'{"item":"secret"}', "not XML"),
        pytest.param(b"<a>" + b"".join(b"<a%d/>" % n for n in range(60_000)) + b"</a>", "names", id="varied"),
        pytest.param(b"<a>" * 200 + b"</a>" * 200, "limits.depth", id="deep"),
        pytest.param(
            b"<a " + b" ".join(b'a%d=""' % n for n in range(200_000)) + b"/>", "at most 1000", id="wide"
        ),
    ],
)
def test_unreadable_xml_is_kept_and_its_cause_named_without_quoting_it(acme, body, words):
    reply = acme.post("order", body, XML)
    assert reply.status == 400, reply.body
    assert words in reply.json["detail"]
    assert reply.json["detail"].startswith("line ")
    assert "secret" not in reply.json["detail"] + acme.gateway.log_path.read_text()
    assert (acme.gateway.folder / f"landing/bad_files/order/{reply.json['id']}.body").read_bytes() == body


def test_a_header_that_the_bytes_belie_is_named(acme):
    body = b'<?xml version="1.0" encoding="ISO-8859-1"?><order><item>caf\xe9</item></order>'
    reply = acme.post("order", body, {"Content-Type": "text/xml; charset=utf-8"})
    assert (reply.status, "overrules the XML declaration" in reply.json["detail"]) == (400, True)


def test_text_of_the_wrong_type_is_refused_with_its_line_in_the_xml(acme):
    body = "<orders>\n<order>\n<qty>1</qty>\n</order>\n<order>\n<qty>1,5</qty>\n</order>\n</orders>"
    reply = acme.post("order", body, XML)
    assert reply.status == 422
    assert [(e["record"], e["line"], e["pointer"]) for e in reply.json["errors"]] == [(1, 5, "/qty")]
