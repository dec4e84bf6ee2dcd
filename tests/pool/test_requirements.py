import json
import random

import pytest

from encamp.pool.parsing import parse

HOST = {"cores": "10", "memory_mb": "65536", "disk": "2TiB", "gpu": "a100", "os": "8.10", "ssd": "True", "a.b": "x y"}


@pytest.mark.parametrize(
    ("text", "matches"),
    [
        ("", True),
        ("cores > 9", True),
        ("cores == 10.0", True),
        ("memory_mb >= 64GiB", True),
        ("memory_mb > 64 GiB", False),
        ("disk > 900GiB", True),
        ('os == "8.1"', False),
        ("ssd == yes", True),
        ("gpu > 5", False),
        ("absent != 1", False),
        ("not absent == 1", True),
        ("GPU = a100 AND a.b == 'x y'", True),
        ("cores < 5 and cores < 6 or gpu == a100", True),
        ("cores < 5 and (cores < 6 or gpu == a100)", False),
        ("not cores < 5 and cores < 6", False),
        ('gpu in ["h100", "a100"]', True),
        ("gpu not in (h100, a100)", False),
        ("gpu == \"__import__('os').abort()\"", False),
        ("[]", True),
        ('[">", "$cores", "9"]', True),
        ('[">=", "$cores", 11]', False),
        ('["and", ["and", ["=", "$gpu", "a100"], ["=", "$cores", "9"]]]', False),
        ('["or", ["not", ["in", "$gpu", "a100"]], ["in", "$cores", [9, 10]]]', True),
    ],
)
def test_what_a_requirement_means(text, matches):
    assert parse(text).matches(HOST) is matches


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("cores >", "expected a value"),
        ("cores > 1 && gpu == a", "found '&' at character 11"),
        ("(cores > 1", "a closing bracket"),
        ("__import__('os')", "expected ==, !="),
        ('gpu == "a100', "expected a value"),
        ('[">", "cores", "1"]', "is no requirement"),
        ('["=", "$gpu"', "starts like JSON"),
        ("(" * 33 + "a == 1" + ")" * 33, "32 levels"),
        ("[" * 8000, "32 levels"),
        ("a == 1 or " * 900 + "a == 1", "8 KiB"),
    ],
    ids=lambda value: value[:20],
)
def test_a_faulty_requirement_names_its_fault(text, said):
    with pytest.raises(ValueError, match=said):
        parse(text)


def some_requirement(dice, depth=0):
    """As text, in JSON's form, and as what it says of a host."""
    kind = dice.choice(("and", "or", "not", "compare", "in")[3 * (depth > 3) :])
    if kind in ("and", "or"):
        texts, forms, tests = zip(*(some_requirement(dice, depth + 1) for _ in range(dice.randint(1, 3))), strict=True)
        join = all if kind == "and" else any
        return f"({f' {kind} '.join(texts)})", [kind, *forms], lambda host: join(test(host) for test in tests)
    if kind == "not":
        text, form, test = some_requirement(dice, depth + 1)
        return f"not {text}", ["not", form], lambda host: not test(host)
    name, one, other = dice.choice("xyz"), dice.randint(8, 11), dice.randint(8, 11)
    if kind == "in":
        return f"{name} in [{one},{other}]", ["in", f"${name}", one, other], lambda host: host.get(name) in (one, other)
    sign, orders = dice.choice([("<", "<"), ("<=", "<="), ("==", "="), ("!=", "<>"), (">=", ">="), (">", ">")])

    def test(host):
        return name in host and ("<" if host[name] < one else ">" if host[name] > one else "=") in orders

    return f"{name}{sign}{one}", [sign, f"${name}", str(one)], test


def test_random_requirements_mean_the_same_in_both_forms():
    dice = random.Random(1)
    for _ in range(500):
        text, form, test = some_requirement(dice)
        for _ in range(4):
            host = {name: dice.randint(8, 11) for name in dice.sample("xyz", dice.randint(1, 3))}
            written = {name: str(value) for name, value in host.items()}
            assert parse(text).matches(written) == parse(json.dumps(form)).matches(written) == test(host), text


def test_mangled_requirements_are_read_or_refused_and_never_crash():
    dice, read, refusals = random.Random(2), 0, set()
    junk = [*"()[]{}\"',$\\=<>! \n\0.-é٣²\ud800", "and", "not ", " in ", "null", "1e999", "NaN", "9" * 5000, "64GiB"]
    for _ in range(3000):
        text, form, _ = some_requirement(dice, 3)
        text = dice.choice((text, json.dumps(form)))
        for _ in range(dice.randint(1, 3)):
            place = dice.randrange(len(text) + 1)
            text = text[:place] + dice.choice(junk) + text[place + dice.randint(0, 2) :]
        try:
            requirement = parse(text)
        except ValueError as error:
            refusals.add("requirement" in str(error) or "JSON" in str(error))
        else:
            read += requirement.matches({"x": "9", "y": "nine", "z": "9" * 400 + ".5GiB"}) in (True, False)
    assert refusals == {True}
    assert read > 60


@pytest.mark.parametrize(
    ("bought", "text", "matches"),
    [
        ("15.03.2024", "bought >= 2023-01-01", True),
        ("24.07.2019", "bought >= 2023-01-01", False),
        ("01.02.2024", "bought == 2024-02-01", True),
        ("3/15/2024 0:00", "bought < 16.03.2024", True),
        ("01/02/2024", "bought > 2023-12-31", True),
        ("2024-3-5", "bought < 2024-10-01", True),
        ("Mar 15, 2024", "bought > '1 February 2024'", True),
        ("2024-03-15T10:00", "bought > 2024-03-15", True),
        ("2024-03-15", "bought >= 2024-03", True),
        ("unknown", "bought >= 2023-01-01", False),
        ("15.03.2024", "bought == '2024-03-15'", False),
    ],
)
def test_dates_compare_as_dates(bought, text, matches):
    assert (parse(text).matches({"bought": bought}), parse(text).doubt({"bought": bought})) == (matches, None)


@pytest.mark.parametrize(
    ("bought", "wanted"),
    [("01/02/2024", "2024-01-15"), ("15.03.24", "2023-01-01"), ("45366", "2023-01-01"), ("2024-03-15", "2023")],
)
def test_a_date_that_cannot_be_compared_is_said_to_be_so(lab, bought, wanted):
    lab.add(n1=f"bought={bought}")
    said = lab.run("pool", "list", "--where", f"bought >= {wanted}", status=2).stderr
    assert f"whether n1 matches: its bought is '{bought}'" in said


def test_text_that_looks_the_same_is_equal():
    assert parse("room == 'Z\u00fcrich Nord'").matches({"room": "Zu\u0308rich\u00a0Nord"})
