"""Settings and policies as people type and save them."""

import pytest

MISTAKES = [
    ("{\n  “NAME”: false\n}", "line 2, column 3: curly quotes"),
    ('{"NAME":false,}', "a trailing comma"),
    ('{\r\n  // for now\r\n  "NAME": false\r\n}', "line 2, column 3: a comment"),
    ("{'NAME': false}", "single quotes"),
    ('{"NAME": False}', "False is spelled false"),
    ('{"NAME":\u00a0false}', "a no-break space"),
    ('{"NAME": "C:\\data"}', "write a backslash as"),
    ('{"NAME": false, "NAME": true}', "line 1, column 18"),
    ("", "empty"),
    ("[]", "must hold a JSON object"),
]


@pytest.mark.parametrize(("path", "name"), [("landfall.json", "usage"), ("policies/acme.json", "admin")])
def test_a_mistake_is_named_with_its_place(new_gateway, path, name):
    gateway = new_gateway()
    for text, cause in MISTAKES:
        gateway.write(path, text.replace("NAME", name))
        said = gateway.run("check", code=2).stderr
        assert f"{path}: " in said and cause in said, text
    for encoding in ("utf-16", "utf-16-le", "utf-16-be", "utf-32"):
        gateway.write(path, "{}".encode(encoding))
        said = gateway.run("check", code=2).stderr
        assert "save it as UTF-8" in said and "charset" not in said
    gateway.write(path, '{"café": 1}'.encode("cp1252"))
    assert "UTF-8" in gateway.run("check", code=2).stderr
    gateway.write(path, "{\r\n}\r\n".encode("utf-8-sig"))
    gateway.run("check")


@pytest.mark.parametrize(
    ("settings", "meant"),
    [
        ({"trustedProxies": []}, "trusted_proxies"),
        ({"limits": {"body_byte": 1}}, "body_bytes"),
        ({"defaults": {"on_invalid": "Split"}}, "split"),
        ({"defaults": {"sinks": ["landng"]}}, "landing"),
        ({"tables": {"meals": {}}}, "meal"),
    ],
)
def test_a_near_miss_is_answered_with_what_was_meant(new_gateway, settings, meant):
    gateway = new_gateway(**settings)
    gateway.add_table("meal")
    assert f'did you mean "{meant}"?' in gateway.run("check", code=2).stderr


def test_a_file_that_notepad_renamed_is_named(new_gateway):
    gateway = new_gateway()
    for path in ("schemas/meal.json.txt", "policies/acme.json.txt", "schemas/README.md"):
        gateway.write(path, "{}")
    said = gateway.run("check").stderr
    assert "schemas/meal.json.txt is passed over" in said and "policies/acme.json.txt is passed over" in said
    assert "README" not in said
    (gateway.folder / "landfall.json").rename(gateway.folder / "landfall.json.txt")
    assert "there is landfall.json.txt: rename it" in gateway.run("check", code=2).stderr
