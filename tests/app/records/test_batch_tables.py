"""Reading the input of `castwell batch`."""

import csv
import gzip
import io
import json
import random
import tarfile
import time
import zipfile
from contextlib import closing

import click
import pytest

from castwell.app.records.prompt_template import PromptTemplate
from castwell.app.records.reading import Table


@pytest.fixture
def read(tmp_path):
    def read(content, name="in.csv", **options):
        path = tmp_path / name
        if isinstance(content, str):
            content = content.encode()
        path.write_bytes(content)
        with closing(Table(path, "{text}", **options)) as table:
            rows = list(table)
        assert len(rows) == table.row_count
        return rows, table.notice

    return read


def prompts(rows):
    return [row.fault or row.prompt for row in rows]


OFFER = "We accept audio, text, video"


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (f"id\ttext\n1\tAda\n2\t{OFFER}\n3\tAlan\n", ["Ada", OFFER, "Alan"]),
        (f"id;text\n1;{OFFER}\n2;a, b, c\n", [OFFER, "a, b, c"]),
        (f"text;note\n{OFFER}\nAda;x\nAlan;y\n", [OFFER, "Ada", "Alan"]),
        (f"text\nAda\n{OFFER}\nAlan\n", ["Ada", OFFER, "Alan"]),
        ("text\nAda\ntext\nAlan\n", ["Ada", "text", "Alan"]),
        ('text\n"Ada",\nAlan,\n', ["Ada", "Alan"]),
        ("name,text\nann,text\nbob,Ada\n", ["text", "Ada"]),
        ('id;text\n1;"a\nid,text,n\n1,b,2"\n2;Ada\n', ["a\nid,text,n\n1,b,2", "Ada"]),
        ('text\n"a\nid,text\n1,b"\n', ["a\nid,text\n1,b"]),
        ('"the\nid",text\n1,Ada\n', ["Ada"]),
        ("id,text\n1,Ada\n\ufeffid,text\n2,Alan\n", ["Ada", "line 3 repeats the header", "Alan"]),
        (f"sep=;\nid;text\n1;{OFFER}\n", [OFFER]),
        ('"sep=^"\r\nid^text\r\n1^Ada\r\n', ["Ada"]),
        ("sep=,\nid;text\n1;Ada\n", ["Ada"]),
        ("\n;;\nid;text\n1;Ada\n", ["Ada"]),
        ("id,text\n", []),
    ],
)
def test_no_row_is_taken_for_the_header(read, content, expected):
    rows, notice = read(content)
    assert prompts(rows) == expected
    assert not notice


@pytest.mark.parametrize(
    "content",
    [
        "Export, text, 2024\nid;text\n1;Ada\n2;Alan\n",
        "Export, text, 2024\nname;text\nann;Ada\nbob;Alan\n",
        "Export, text, 2024\nid,text\n1,Ada\n2,Alan\n",
        "Export, text, 2024\ntext\nAda\nAlan\n",
        "Report, March\nname,text\nann,Ada\nbob,Alan\n",
        "Text\nid,text\n1,Ada\n2,Alan\n",
        '"People\nid,text\n1,"Ada"\n2,Alan\n',
        '"People" of note\nid,text\n1,Ada\n2,Alan\n',
        "Report, March\nid,text\n1,Ada\n2,Alan\n",
        "Exported,2024-01-01\n\nname,text\nann,Ada\nbob,Alan\n",
        "People,,\nname,text,note\nann,Ada\nbob,Alan\n",
        "People\ntext\nAda\nAlan\n",
    ],
)
def test_a_title_is_passed_over_aloud(read, content):
    rows, notice = read(content)
    assert prompts(rows) == ["Ada", "Alan"]
    assert "passed over 1 line above the header" in notice
    assert content.splitlines()[0] in notice


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("1,Ada\n2,text\n3,Alan\n", "line 2 .* begin on line 1"),
        ("1,text\n2,Ada\n", "line 1 .* begin on line 1"),
        ("ann,Ada\nbob,text\ncy,Alan\n", "line 2 .* begin on line 1"),
        ("ann,Ada\n\nbob,text\n\ncy,Alan\n", "line 3 .* begin on line 1"),
        ("id,kind,body\n7,text,Ada\n9,image,Alan\n", "line 2 .* begin on line 1"),
        ("1,Ada\nid,text\n2,Alan\n", "line 2 .* begin on line 1"),
        ("Ada\nAlan\ntext\nGrace\n", "line 3 .* begin on line 1"),
        (f"ann;Ada\nbob;{OFFER}\ncy;a, b, c\n", "line 2 .* begin on line 1"),
        (f"ann;{OFFER}\nbob;Ada\n", "line 1 .* begin on line 1"),
        ('1,"a\ntext\nb"\n2,Ada\n', "line 2 .* begin on line 1"),
        (f"text\n{OFFER}\na, b, c\n", "lines 1 and 2 could each be the header"),
        ("text, March\nname,text\nann,Ada\n", "lines 1 and 2 could each be the header"),
        ("id,text\n1,Ada\ntext,id\nAlan,2\n", "line 3: the header comes again"),
        ('People\nid,text\n1,Ada\n2,"Alan\n3,Grace\n', "line 4: a quote is not closed"),
        ("", "is empty"),
    ],
)
def test_a_doubtful_file_is_refused_with_its_line(read, content, words):
    with pytest.raises(click.ClickException, match=words):
        read(content)


def test_comments_above_a_lone_column_are_a_title(read):
    rows, notice = read("# Exported: today\n# Source: us\ntext\nAda\n")
    assert prompts(rows) == ["Ada"]
    assert "passed over 2 lines" in notice


def test_the_user_can_say_which_line_is_the_header(read):
    content = f"text\n{OFFER}\na, b, c\n"
    assert prompts(read(content, header_line=1)[0]) == [OFFER, "a, b, c"]
    assert prompts(read(content, header_line=2)[0]) == ["b"]
    assert prompts(read("title\n" * 80 + "text\nAda\n", header_line=81)[0]) == ["Ada"]
    with pytest.raises(click.ClickException, match=r"no header .* on line 3"):
        read(content, header_line=3)


def test_a_header_that_may_be_a_row_is_pointed_out(read):
    rows, notice = read("text,2023\nAda,5\n")
    assert prompts(rows) == ["Ada"]
    assert "took line 1 as the header" in notice


def test_a_wide_file_is_read_in_linear_time(read):
    names = ",".join(f"c{number}" for number in range(60_000))
    started = time.process_time()
    rows, _ = read(f"text,{names}\n" + f"Ada,{names}\n" * 2)
    assert time.process_time() - started < 5  # comparing each pair of names takes over 20 s
    assert prompts(rows) == ["Ada", "Ada"]


TEXTS = ["Ada", "text", "Text", OFFER, "a, b, c", "a;text;b", "id\ttext", "x|text", "id,text", "12"]
TEXTS += ['a 5" nail', '"Quoted" words', "two\nlines", "a\nid,text\n1,b", "a\ntext\nb", "sep=;"]
TITLES = ["People", "Export, text, 2024", "Text", '"Draft', "Report; March", "Made,2024-01-01"]


def random_table(rng):
    """Return the file's content, and the rows in it."""
    names = ["text", *rng.sample(["id", "name", "note", "kind"], rng.randint(0, 4))]
    rng.shuffle(names)
    rows = []
    for number in range(rng.choice([1, 2, 3, 8, 70])):
        row = {name: rng.choice([*TEXTS, f"{name} of {number}"]) for name in names}
        if "id" in names:
            row["id"] = str(number)
        rows.append(row)

    separator = rng.choice(",;\t|")
    ending = rng.choice(["\n", "\r\n"])
    file = io.StringIO()
    file.write(rng.choice(["", "\ufeff"]))
    if rng.random() < 0.1:
        file.write(f"sep={separator}{ending}")
    titles = [title for title in TITLES if [title.lower()] != names]  # or it is the header
    for title in rng.sample(titles, rng.choice([0, 0, 1, 1, 2])):
        file.write(title + ending * rng.randint(1, 2))
    quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    writer = csv.writer(file, delimiter=separator, quoting=quoting, lineterminator=ending)
    writer.writerow(names)
    for row in rows:
        writer.writerow(row.values())
        if rng.random() < 0.05:
            file.write(ending)
    return file.getvalue(), rows


def test_random_tables_come_back_whole_or_are_refused(read):
    tables = 1000
    refusals = []
    for seed in range(tables):
        content, expected = random_table(random.Random(seed))
        try:
            rows, _ = read(content)
        except click.ClickException as error:
            refusals.append(error.message)
        else:
            assert [row.cells for row in rows] == expected, content
    assert all("line" in message for message in refusals)
    assert len(refusals) < 0.05 * tables


def test_random_tables_without_a_header_are_refused(read):
    for seed in range(300):
        rng = random.Random(seed)
        file = io.StringIO()
        writer = csv.writer(file, delimiter=rng.choice(",;\t|"))
        width = rng.randint(1, 3)
        for number in range(rng.choice([2, 8, 70])):
            writer.writerow([number, *rng.choices(TEXTS, k=width)])
        with pytest.raises(click.ClickException, match="line"):
            read(file.getvalue())


RECORDS = [{"text": "Ada"}, {"text": "Alan", "n": [1]}]


@pytest.mark.parametrize("name", ["in.json", "in.jsonl", "stdin"])
@pytest.mark.parametrize(
    "content",
    [
        json.dumps(RECORDS),
        "\ufeff\n" + json.dumps(RECORDS, indent=2),
        "\n".join(map(json.dumps, RECORDS)),
    ],
)
def test_json_is_read_as_an_array_or_as_lines(read, name, content):
    assert [row.cells for row in read(content, name)[0]] == RECORDS


@pytest.mark.parametrize("content", ['[1]\n{"text": "Ada"}\n', '[[1], {"text": "Ada"}]'])
def test_an_item_that_is_no_object_is_a_bad_row(read, content):
    bad, good = read(content, "in.json")[0]
    assert bad.cells == {"line": "[1]"}
    assert "not a JSON object" in bad.fault
    assert good.prompt == "Ada"


def test_a_bracket_does_not_make_a_table_json(read):
    assert prompts(read("[id],text\n1,Ada\n", "stdin")[0]) == ["Ada"]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (json.dumps(RECORDS, indent=2)[:-9], "not one whole JSON array"),
        (json.dumps({"rows": RECORDS}, indent=2), "give an array of objects"),
    ],
)
def test_other_json_is_refused(read, content, words):
    with pytest.raises(click.ClickException, match=words):
        read(content, "in.json")


def zipped(*names, content="text"):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name in names:
            archive.writestr(name, content)
    return file.getvalue()


SPREADSHEET = "application/vnd.oasis.opendocument.spreadsheet"
UNREADABLE = {
    "a PDF": b"%PDF-1.7\ntext\nstream\n",
    "a Parquet file": b"PAR1\x15\x04\x15\xff",
    "an Office file": b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1",
    "an Excel workbook": zipped("[Content_Types].xml", "xl/workbook.xml"),
    "a Word document": zipped("[Content_Types].xml", "word/document.xml"),
    "an OpenDocument workbook": zipped("mimetype", content=SPREADSHEET),
    "a ZIP archive": zipped("in.csv"),
    "a gzip archive": gzip.compress(b"text\nAda\n"),
    "a tar archive": tarfile.TarInfo("in.csv").tobuf() + b"\ntext\nAda\n",
}


@pytest.mark.parametrize("kind", UNREADABLE)
def test_a_format_that_is_not_read_or_is_damaged_is_named(read, kind):
    with pytest.raises(click.ClickException, match=f"is {kind}"):
        read(UNREADABLE[kind])


def test_a_table_that_begins_like_another_format_is_read(read):
    assert prompts(read("PAR1,text\n1,Ada\n")[0]) == ["Ada"]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
@pytest.mark.parametrize("content", ["id\ttext\r\n1\tÉmile\r\n", '[{"text": "Émile"}]'])
def test_another_encoding_is_read_only_when_named(read, encoding, content):
    assert prompts(read(content.encode(encoding), "in", encoding=encoding)[0]) == ["Émile"]
    with pytest.raises(click.ClickException, match=r"UTF-8.*--encoding"):
        read(content.encode(encoding), "in")


@pytest.mark.parametrize("encoding", ["ansi-ish", "base64"])
def test_an_unknown_encoding_is_refused(read, encoding):
    with pytest.raises(click.BadParameter, match="not a known text encoding"):
        read("text\nAda\n", encoding=encoding)


@pytest.mark.parametrize("example", ['{"a": 1}', '{"a":1}', '{"a": {"b": 1}}', "{a: 1}", "{}", "}"])
def test_json_in_a_prompt_gets_a_hint(example):
    with pytest.raises(click.BadParameter, match="twice"):
        PromptTemplate("{text} as " + example)
    doubled = example.replace("{", "{{").replace("}", "}}")
    template = PromptTemplate("{text} as " + doubled)
    assert template.fill({"text": "Ada"}) == "Ada as " + example
