"""Seeded damage to bytes, to JSON, and to the JSON inside a container whose own checks it then passes."""

import copy
import io
import json
import zipfile

_EDGES = (0, 1, 2, 3, 8, 9, 31, 64, 127, 255, 2**15, 2**16, 2**24, 2**31 - 1, 2**31, 2**32 - 1, 2**40, 2**63, 2**64 - 1)
_NUMBERS = (*_EDGES, -1, -(2**63), 10**30, 10**400, 0.5, 2.0, -0.0, 5e-324, 1e-300, 1e39, 1.7e308, -1.7e308)
_TEXTS = ("", " ", "\0", "\ud800", "\n", "(", "..", "7", "a" * 5000, "日本語", "\x1b[2J", "nan", "F16", "U8")
_OTHERS = (None, True, False, [], {}, [[]], [None], [-1], ["a"], {"a": 1}, float("nan"), float("inf"))
_SNIPPETS = (b"\xff", b"\0", b"\xef\xbb\xbf", b"\r\n", b"\\", b'"', b"{", b"]", b",", b"=", b"-", b"e999", b"9" * 5000)
# What Python itself cannot write as JSON goes in as text, in the place of a mark.
_MARK = "\0mark"
_UNWRITABLE = ("[" * 3000 + "]" * 3000, "[" * 600 + "]" * 600, "9" * 5000, "1e999")


def of_bytes(random, data, reach=None):
    """Up to three edits, within the first `reach` bytes."""
    data = bytearray(data)
    for _ in range(random.choice((1, 1, 2, 3))):
        at, size = random.randrange(min(reach or len(data), len(data)) + 1), random.choice((1, 2, 4, 8))
        match random.randrange(8):
            case 0 | 1:
                data[at : at + 1] = [byte ^ 1 << random.randrange(8) for byte in data[at : at + 1]]
            case 2 | 3:
                data[at : at + size] = (random.choice(_EDGES) % 256**size).to_bytes(size, "little")
            case 4:
                del data[at : at + size]
            case 5:
                data[at:at] = random.choice(_SNIPPETS)
            case 6:
                data[at:at] = data[random.randrange(len(data) + 1) :][: random.randrange(64)]
            case 7:
                del data[at:]
    return bytes(data)


def of_value(random, value):
    """A copy with one part changed. Shallow parts are the likeliest, so that a long list does not take every turn."""
    if isinstance(value, dict | list) and value and random.random() < 0.85:
        value = copy.copy(value)
        key = random.choice(list(value) if isinstance(value, dict) else range(len(value)))
        match random.randrange(14):
            case 0:
                del value[key]
            case 1 if isinstance(value, dict):
                value[random.choice((*_TEXTS, of_text(random, key)))] = value[key]
            case 1:
                value.append(value[key])
            case _:
                value[key] = of_value(random, value[key])
        return value
    if random.random() < 0.6 and type(value) in (int, float):
        return random.choice(random.choice((_NUMBERS, _NUMBERS, (value + 1, value - 1, -value, value * 2))))
    if random.random() < 0.6 and isinstance(value, str):
        return random.choice((random.choice(_TEXTS), of_text(random, value)))
    return random.choice(random.choice((_NUMBERS, _TEXTS, _OTHERS, _OTHERS, [_MARK], [[value], str(value)])))


def of_text(random, text):
    return of_bytes(random, text.encode(errors="replace")).decode(errors="replace")


def of_json(random, data):
    if random.random() < 0.15:
        return of_bytes(random, data)
    value = json.loads(data)
    for _ in range(random.choice((1, 1, 1, 2))):
        value = of_value(random, value)
    return json.dumps(value).replace(json.dumps(_MARK), random.choice(_UNWRITABLE)).encode()


def of_safetensors(random, data):
    end = 8 + int.from_bytes(data[:8], "little")
    if random.random() < 0.3:
        return of_bytes(random, data, random.choice((8, end, None)))
    return safetensors(of_json(random, data[8:end]), data[end:])


def safetensors(header, body):
    return len(header).to_bytes(8, "little") + header + body


def unzipped(data):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def zipped(members):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content)
    return data.getvalue()


def of_zip(random, data):
    """Most of what a ZIP reader trusts is in the directory at its end."""
    start = random.choice((0, data.index(b"PK\x01\x02")))
    return data[:start] + of_bytes(random, data[start:])
