"""Dates and amounts as a prompt spells them, with a scripted stand-in for the model."""

import json
import random
from datetime import date, time, timedelta
from decimal import Decimal
from functools import cache

import numpy as np
import pytest
from babel.dates import format_date, format_time
from babel.numbers import format_currency, format_decimal
from pydantic import TypeAdapter

from castwell.grammars.constraint import Constraint
from castwell.grammars.decoding.bans import Bans
from castwell.grammars.decoding.guide import Guide
from castwell.grammars.decoding.output import Output
from castwell.grammars.forms.parsing import parse
from castwell.grammars.values.spellings import Spellings
from castwell.models.engine.stop_strings import StopStrings
from castwell.models.engine.streaming import Stream
from tests.support import record

NUMBER = {"type": "number"}
INTEGER = {"type": "integer"}
DATE = {"type": "string", "format": "date"}
TIME = {"type": "string", "format": "time"}
DATE_TIME = {"type": "string", "format": "date-time"}
DECIMAL = TypeAdapter(Decimal).json_schema()
MAYBE_DECIMAL = TypeAdapter(Decimal | None).json_schema()
MAYBE_TEXT = {"type": ["string", "null"]}
NUMBERS = {"type": "array", "items": NUMBER}
LOCALES = [
    *("en_US", "en_GB", "en_IN", "en_CA", "en_ZA", "de_DE", "de_CH", "de_AT", "fr_FR", "fr_CH"),
    *("es_ES", "es_MX", "it_IT", "pt_BR", "pt_PT", "nl_NL", "sv_SE", "da_DK", "nb_NO", "fi_FI"),
    *("pl_PL", "cs_CZ", "hu_HU", "ro_RO", "ru_RU", "uk_UA", "tr_TR", "id_ID", "ja_JP", "zh_CN"),
    "ko_KR",
]
REFUSED = object()

parsed = cache(parse)


class OneByteTokens:
    tokens = tuple(bytes([byte]) for byte in range(256))


def convert(constraint, prompt, written, locale=None):
    """Return the text and the ambiguous pointers, or None if the model may not write this."""
    form = parsed(constraint)
    cursor = Spellings([], [prompt], locale).wrap(form.start())
    whole = cursor.advance(written.encode())
    output = Output(cursor, OneByteTokens, drops_space=False)
    for byte in written.encode():
        cursor = cursor.advance(bytes([byte]))
        if cursor is None:
            break
        output.append(byte, cursor)
    assert (whole is None) == (cursor is None)
    if cursor is None or not cursor.is_accepting:
        return None
    text = output.converted().decode()
    assert form.fault(text) is None
    return text, output.ambiguous_pointers()


def field(schema, prompt, written, locale=None):
    """Return the value of a record's first field, and whether it is ambiguous."""
    constraint = Constraint("json", json.dumps(record(a=schema, z={"type": "null"})))
    result = convert(constraint, prompt, f'{{"a": {written}, "z": null}}', locale)
    if result is None:
        return REFUSED, False
    text, ambiguous = result
    return json.loads(text)["a"], bool(ambiguous)


@pytest.mark.parametrize(
    ("schema", "prompt", "written", "value"),
    [
        (DATE, "Dated 14 March 2024.", '"14 March 2024"', "2024-03-14"),
        (DATE, "on March 5th, 2023", '"March 5th, 2023"', "2023-03-05"),
        (DATE, "the 1st day of\nJune, 2020", '"1st day of June, 2020"', "2020-06-01"),
        (DATE, "du 17 avril 2022", '"17 avril 2022"', "2022-04-17"),
        (DATE, "DATE: 27-MAR-18", '"27-MAR-18"', "2018-03-27"),
        (DATE, "25/12/18 10:42", '"25/12/18"', "2018-12-25"),
        (DATE, "am 03.04.2024", '"03.04.2024"', "2024-04-03"),
        (DATE, "2024年3月14日", '"2024年3月14日"', "2024-03-14"),
        (DATE, "from 03/04/2024 to 25/04/2024", '"03/04/2024"', "2024-04-03"),
        (DATE, "from 03/04/2024 to 04/25/2024", '"03/04/2024"', "2024-03-04"),
        (DATE, "from 03/04/2024 to 25/04/2024", '"2024-03-04"', "2024-04-03"),
        (DATE, "03/04/2024, 25/04/2024, 4 March 2024", '"2024-03-04"', "2024-03-04"),
        (DATE, "The day after", '"15 March 2024"', "2024-03-15"),
        (DATE, "The day after", '"15/03/2024"', "2024-03-15"),
        (DATE, "Mañana", '"15 de marzo de 2024"', "2024-03-15"),
        (DATE, "Columbus", '"1492-10-12"', "1492-10-12"),
        (DATE, "31 February 2024", '"31 February 2024"', REFUSED),
        (DATE, "03/04/2024", '"03/04/2024"', REFUSED),  # the model must say which
        (DATE | {"pattern": "^2024"}, "2 Nov 2022", '"2 Nov 2022"', REFUSED),
        ({"pattern": r"^\d{4}-\d\d-\d\d$"}, "2 Nov 2022", '"2 Nov 2022"', "2022-11-02"),
        ({"pattern": "^[0-9a-z-]+$"}, "2 Nov 2022", '"2 Nov 2022"', REFUSED),
        ({"type": "string"}, "2 Nov 2022", '"2 Nov 2022"', "2 Nov 2022"),
        ({"anyOf": [DATE, {"type": "string"}]}, "2 Nov 2022", '"2 Nov 2022"', "2 Nov 2022"),
        (TIME, "at 3:30 PM", '"3:30 PM"', "15:30:00Z"),
        (TIME, "at 3:30 p.m. EST", '"3:30"', "15:30:00-05:00"),
        (TIME, "at 12 am", '"12 am"', "00:00:00Z"),
        (TIME, "à 9h05", '"9h05"', "09:05:00Z"),
        (TIME, "um 14.30 Uhr", '"14.30 Uhr"', "14:30:00Z"),
        (TIME, "open 10:00-11:00", '"10:00"', "10:00:00Z"),
        (TIME, "", '"10:00:00.123456+05:30"', "10:00:00.123456+05:30"),
        ({"pattern": r"^\d\d:\d\d$"}, "at 3pm", '"3pm"', "15:00"),
        (DATE_TIME, "2 Nov 2022 at 3pm", '"2 Nov 2022 at 3pm"', "2022-11-02T15:00:00Z"),
        (DATE_TIME, "2 Nov 2022, 3pm UTC+2", '"2022-11-02 3pm"', "2022-11-02T15:00:00+02:00"),
        (DATE_TIME, "4:54 PM, 27 MARCH, 2018", '"4:54 PM, 27 MARCH, 2018"', "2018-03-27T16:54:00Z"),
        (DATE_TIME, "2 Nov 2022", '"2 Nov 2022"', "2022-11-02T00:00:00Z"),
        (DATE_TIME, "2 Nov 2022 at 3pm", '"2 Nov 2022"', REFUSED),
        (DATE_TIME, "", '"2022-11-02T15:00:00-08:00"', "2022-11-02T15:00:00-08:00"),
        (NUMBER, "Total: 1.234,56 €", "1.234,56", 1234.56),
        (NUMBER, "7,25 €", "7,25 €", 7.25),
        (NUMBER, "7,25 €", "7,250", REFUSED),
        (NUMBER, "7,25 €", "725", 7.25),
        (NUMBER, "7,25 €", "7250", 7.25),
        (NUMBER, "1.234,56 €", "1.23456", 1234.56),
        (NUMBER, "-89,90 €", "-8990", -89.9),
        (NUMBER, "7,25 € for 725 g", "725", 725),
        (NUMBER, "Give it in cents: 7,25 €", "725", 725),
        (NUMBER, "1,5 m", "150", 150),
        (INTEGER, "$1,250.00", "125000", 125000),
        (TIME, "at 3:30 PM", '"03:30:00Z"', "15:30:00Z"),
        (TIME, "9:00 AM PDT", '"09:00:00Z"', "09:00:00-07:00"),
        (TIME, "9:00 AM PDT", '"16:00:00Z"', "16:00:00Z"),
        (TIME, "from 3:30 AM to 3:30 PM", '"03:30:00Z"', "03:30:00Z"),
        (NUMBER, "500 EUR", "500 EUR", 500),
        (NUMBER, "CHF 4'320.50", "4'320.50", 4320.5),
        (NUMBER, "₹12,34,567.89", "12,34,567.89", 1234567.89),
        (NUMBER, "1\u202f234,5", "1 234,5", 1234.5),
        (NUMBER, "Qty 2 150,00", "150,00", 150),
        (NUMBER, "$1,250", "1,250", 1250),
        (NUMBER, "1.250 und 2,50 €", "1.250", 1250),
        (NUMBER, "1.250 und 2,50 €", "1.25", 1250),
        (NUMBER, "1.250 and 2.5", "1.250", 1.25),
        (NUMBER, "0.125", "0.125", 0.125),
        (NUMBER, "Net: (1,234.56)", "1,234.56", -1234.56),
        (NUMBER, "Net: (1,234.56)", "1234.56", -1234.56),
        (NUMBER, "Net: (1,234.56)", "-1,234.56", -1234.56),
        (NUMBER, "a loss $(45.00)", "45.00", -45),
        (NUMBER, "Saldo 45,10-", "45,10", -45.1),
        (NUMBER, "\u22123,5 °C", "3,5", -3.5),
        (NUMBER, "Paid: 5.00\nRefund: (5.00)", "5.00", 5),
        (NUMBER, "Note: (1) see (2024)", "2024", 2024),
        (NUMBER, "costs $10-$20", "20", 20),
        (NUMBER | {"minimum": 0}, "Net: (1,234.56)", "1,234.56", 1234.56),
        (NUMBER | {"maximum": 1000}, "1,234.56", "1,234.56", REFUSED),
        (NUMBER, "1,234.56", "1", 1),
        (INTEGER, "48,300", "48,300", 48300),
        (INTEGER, "1.000", "1.000", 1000),
        (INTEGER, "$1,250.00", "1,250.00", 1250),
        (INTEGER, "522 250", "522 250", 522250),
        (NUMBERS, "1,50 € and 2,75 €", "[1,50, 2,75]", [1.5, 2.75]),
        (NUMBERS, "the point (3,4)", "[3,4]", [3, 4]),
        (NUMBERS, "$1,250 and $3,100", "[1,3,100]", [1, 3100]),
        (DECIMAL, "$1,250.00", '"$1,250.00"', "1250.00"),
        (DECIMAL, "Net: ($1,250.00)", '"($1,250.00)"', "-1250.00"),
        (DECIMAL, "", '"null"', REFUSED),
        (MAYBE_DECIMAL, "", '"null"', None),
        (MAYBE_DECIMAL, "", '"N/A"', None),
        (DATE | MAYBE_TEXT, "", '""', None),
        (MAYBE_TEXT, "", '"null"', None),
        (MAYBE_TEXT, "", '"nullify"', "nullify"),
        (MAYBE_TEXT, "", '"N/A"', "N/A"),
        (MAYBE_TEXT, "Her name is Null.", '"Null"', "Null"),
        ({"type": "string"}, "", '"null"', "null"),
    ],
)
def test_a_spelling_with_one_reading(schema, prompt, written, value):
    assert field(schema, prompt, written) == (value, False)


@pytest.mark.parametrize(
    ("schema", "prompt", "written", "value"),
    [
        (DATE, "03/04/2024", '"03/04/2024 (April 3)"', "2024-04-03"),
        (DATE, "03/04/2024", '"03/04/2024 (March 4)"', "2024-03-04"),
        (DATE, "03/04/2024", '"2024-04-03"', "2024-04-03"),
        (DATE, "in May 2020", '"May 2020"', "2020-05-01"),
        (DATE_TIME, "03/04/2024 10:00", '"2024-04-03T10:00:00Z"', "2024-04-03T10:00:00Z"),
        (NUMBER, "1.250", "1.250", 1.25),
        (NUMBER, "1.250", "1250", 1250),
        (NUMBER, "1.250 €", "1.250", 1250),
        (NUMBER, "1,250", "1,250", 1250),
        (NUMBER, "a fee ($5.00) applies", "5.00", 5),
        (NUMBERS, "10,20", "[10,20]", [10.2]),
    ],
)
def test_a_spelling_with_two_readings_is_marked(schema, prompt, written, value):
    assert field(schema, prompt, written) == (value, True)


def test_the_text_decides_and_then_the_locale():
    assert field(DATE, "03/04/2024", '"03/04/2024"', "en_GB") == ("2024-04-03", False)
    assert field(DATE, "03/04/2024", '"03/04/2024"', "en_US") == ("2024-03-04", False)
    assert field(DATE, "03/04/2024 4/25/24", '"03/04/2024"', "en_GB") == ("2024-03-04", False)
    assert field(NUMBER, "1.250", "1.250", "de") == (1250, False)
    assert field(NUMBER, "1.250 and $3.50", "1.250", "de") == (1.25, False)


def test_a_separator_does_not_force_the_rest_of_a_spelling():
    constraint = Constraint("json", json.dumps(record(a=INTEGER)))
    assert convert(constraint, "2 for 2,500", '{"a": 2, }') == ('{"a": 2 }', [])


def test_a_regex_for_a_date_or_a_number_converts_too():
    iso = Constraint("regex", r"\d{4}-\d{2}-\d{2}")
    assert convert(iso, "2 Nov 2022", "2 Nov 2022") == ("2022-11-02", [])
    assert convert(iso, "03/04/2024", "2024-03-04") == ("2024-03-04", [""])
    assert convert(Constraint("regex", r"\d+\.\d\d"), "$1,250", "$1,250") == ("1250.00", [])


def test_a_ban_holds_for_the_converted_text():
    start = Bans(["2022-11"]).guard(parsed(Constraint("json", json.dumps(DATE))).start())
    assert Spellings([], ["2 Nov 2022"], None).wrap(start).advance(b'"2 Nov 2022"') is None


def test_random_dates_and_amounts_come_back_or_are_marked():
    rng = random.Random(0)
    marked = 0
    for _ in range(600):
        locale = rng.choice(LOCALES)
        told = rng.choice([None, locale])
        day = date(1975, 1, 1) + timedelta(rng.randrange(30_000))
        spelled = format_date(day, rng.choice(["short", "medium", "long"]), locale)
        copied = spelled.removesuffix("г.").removesuffix("р.").rstrip(". \u202f")
        result = field(DATE, f"Date: {spelled}", f'"{copied}"', told)
        if result[0] is REFUSED:  # the model is asked which
            result = field(DATE, f"Date: {spelled}", f'"{copied} ({day:%B} {day.day})"', told)
        assert result[0] == day.isoformat(), (locale, spelled)
        assert not (told and result[1]), (locale, spelled)

        decimals = rng.choice([0, 1, 2, 2, 3])
        amount = Decimal(rng.randrange(1, 10 ** rng.randrange(1, 11))).scaleb(-decimals)
        digits = spelled = format_decimal(amount, locale=locale)
        if decimals < 3 and rng.random() < 0.5:
            amount *= rng.choice([1, -1])
            style = rng.choice(["standard", "accounting"])
            spelled = format_currency(amount, "EUR", locale=locale, format_type=style)
            digits = spelled.strip("€EUR()-\u2212\u00a0\u202f")
            if "-" in spelled:
                digits = f"-{digits}"
        value, is_ambiguous = field(NUMBER, f"Total: {spelled}", digits, told)
        assert value == float(amount) or (is_ambiguous and not told), (locale, spelled)
        marked += is_ambiguous

        clock = time(rng.randrange(24), rng.randrange(60), rng.randrange(60))
        spelled = format_time(clock, "medium", locale=rng.choice(["en_US", "en_IN", "de", "ko"]))
        assert field(TIME, f"At {spelled}", f'"{spelled}"') == (f"{clock}Z", False)
    assert 0 < marked < 100


PROMPT = "1.234,56 € and 7,25 € or (3,4), on 03/04/2024 or 2 Nov 2022 at 3:30 PM; 1.250, 12 500"
EVERY_KIND = record(
    total=NUMBER | {"maximum": 2000},
    day=DATE,
    all=NUMBERS | {"maxItems": 3, "uniqueItems": True},
    at=DATE_TIME,
    note=MAYBE_TEXT | {"maxLength": 5},
    price=MAYBE_DECIMAL,
    count=INTEGER,
)


def test_any_model_gets_a_conforming_text_and_a_stream_that_joins_to_it(
    compile_constraint, vocabulary
):
    compiled = compile_constraint(Constraint("json", json.dumps(EVERY_KIND)))
    spellings = Spellings([], [PROMPT], None)
    rng = random.Random(0)
    pieces = [bytes([byte]) for byte in range(32, 127)] + [b"null", b" Nov", b'",', b' "']
    everything = [vocabulary.by_bytes[piece][0] for piece in pieces]
    conversions = 0
    for _ in range(60):
        budget = compiled.min_tokens + rng.randrange(80)
        guide = Guide(
            compiled, vocabulary, budget, closing=True, start=spellings.wrap(compiled.start)
        )
        stream = Stream(guide, StopStrings((), guide))
        deltas = []
        while not guide.is_finished:
            mask = guide.masks.compute_mask()
            allowed = [token for token in everything if guide.allows(token)]
            assert mask is None or np.all(mask[allowed]), guide.output.text
            rng.shuffle(allowed)
            copied = PROMPT.encode().partition(bytes(guide.output.text[-1:] or b"{"))[2][:1]
            if rng.random() < 0.8:
                allowed.sort(key=lambda token: vocabulary.tokens[token] != copied)
            if not any(map(guide.offer, allowed)):
                guide.recover()
            deltas.append(stream.delta("", [], guide.is_finished))

        text = guide.output.converted().decode()
        assert compiled.form.fault(text) is None, guide.output.text
        assert "".join(delta.text for delta in deltas if delta) == text
        fields = {key: json.loads(value) for each in deltas if each for key, value in each.fields}
        assert all(fields[f"/{key}"] == value for key, value in json.loads(text).items())
        conversions += len(guide.output.conversions())
    assert conversions > 60
