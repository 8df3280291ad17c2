"""Seeded properties: what lands equals what was sent, and another parser agrees on what cannot."""

import gzip
import json
import random

import pytest

CHARACTERS = [*'abz 09,:{}[]"\\/\n\t\x00\x7f', "é", "ß", "\u2028", "日", "\ufeff", "😀"]
SHORT_ESCAPES = {'"': '\\"', "\\": "\\\\", "/": "\\/", "\n": "\\n", "\t": "\\t"}


def spell_character(rng, character):
    units = character.encode("utf-16be").hex()
    ways = [
        "".join(f"\\u{rng.choice([str.upper, str.lower])(units[i : i + 4])}" for i in range(0, len(units), 4))
    ]
    if character in SHORT_ESCAPES:
        ways.append(SHORT_ESCAPES[character])
    if character >= " " and character not in '"\\':
        ways += [character] * 4
    return rng.choice(ways)


def text(rng):
    return "".join(rng.choices(CHARACTERS, k=rng.choice([0, 1, 3, 8, 40])))


def spell_string(rng, value):
    return '"' + "".join(spell_character(rng, character) for character in value) + '"'


def spell_number(rng):
    whole = str(rng.randrange(10 ** rng.choice([1, 4, 19, 40])))
    fraction = rng.choice(["", "", ".0", ".500", f".{rng.randrange(10**25)}"])
    return rng.choice(["", "-"]) + whole + fraction + rng.choice(["", "", "e5", "E-07", "e+999"])


def joined(opening, parts, closing):
    return [opening, *[token for part in parts for token in (",", *part)][1:], closing]


def object_tokens(rng, depth):
    keys = dict.fromkeys(text(rng) for _ in range(rng.choice([0, 2, 5, 12])))
    return joined("{", [[spell_string(rng, key), ":", *value_tokens(rng, depth - 1)] for key in keys], "}")


def value_tokens(rng, depth):
    match rng.randrange(5 if depth > 0 else 3):
        case 0:
            return [spell_string(rng, text(rng))]
        case 1:
            return [spell_number(rng)]
        case 2:
            return [rng.choice(["true", "false", "null"])]
        case 3:
            return joined("[", [value_tokens(rng, depth - 1) for _ in range(rng.randrange(4))], "]")
    return object_tokens(rng, depth)


@pytest.fixture
def anything(new_gateway):
    gateway = new_gateway()
    gateway.add_table("anything", {})
    client = gateway.add_client("acme", grants={"anything": ["write"]})
    gateway.start()
    return client


def test_what_lands_is_what_was_sent_without_its_whitespace(anything):
    for seed in range(24):
        rng = random.Random(seed)
        records = [object_tokens(rng, 3) for _ in range(rng.choice([1, 5, 100]))]
        tokens = joined("[", records, "]") if seed % 2 else [token for record in records for token in record]
        gaps = rng.choice([[""], ["", " "], ["", "\t", "\n  ", "\r\n"]])
        body = "".join(token + rng.choice(gaps) for token in tokens).encode()
        packed = seed % 3 == 0
        reply = anything.post(
            "anything", *((gzip.compress(body), {"Content-Encoding": "gzip"}) if packed else (body,))
        )
        assert reply.status == 200, (seed, reply.body)
        file = anything.gateway.folder / f"landing/incoming/anything/{reply.json['id']}.json"
        assert file.read_bytes().decode() == "".join("".join(record) + "\n" for record in records), seed


def python_accepts(body):
    def refuse(name):
        raise ValueError(name)

    def without_repeats(pairs):
        return dict(pairs) if len(dict(pairs)) == len(pairs) else refuse("a repeated key")

    decoder = json.JSONDecoder(parse_constant=refuse, object_pairs_hook=without_repeats)
    try:
        rest = body.decode()
        while rest := rest.lstrip(" \t\r\n"):
            value, end = decoder.raw_decode(rest)
            json.dumps(value, ensure_ascii=False).encode()  # fails on a lone surrogate
            rest = rest[end:]
    except ValueError:
        return False
    return True


def test_a_damaged_record_is_judged_as_python_judges_it(anything):
    verdicts = []
    for seed in range(500):
        rng = random.Random(seed)
        body = bytearray("".join(['{"a":', *object_tokens(rng, 2), "}"]).encode())
        at = rng.randrange(1, len(body) - 1)
        body[at : at + rng.randrange(2)] = rng.choice(
            [b"", *(bytes([c]) for c in b'"\\,:{}[]0-.eu \n\x0c\xc3')]
        )
        verdicts.append(python_accepts(body))
        assert anything.post("anything?dry_run=true", bytes(body)).status == (200 if verdicts[-1] else 400), (
            body
        )
    assert 50 < sum(verdicts) < 450
