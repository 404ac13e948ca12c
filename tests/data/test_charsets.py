"""Text reads alike in the encodings that Windows and spreadsheets save."""

import pytest

import posenc
from posenc.data.files import inputs

GERMAN = "Als die Tür aufging, saß Jürgen, 42, müde am Ofen; draußen blühten die Bäume.\n"
POLISH = "Wczoraj poszliśmy nad rzekę, gdzie żółte łodzie kołysały się wśród fal.\n"
PROSE = {
    "utf-8-sig": GERMAN,
    "utf-16": GERMAN,
    "utf-32": GERMAN,
    "latin-1": GERMAN,
    "cp1252": "L\u2019été, à côté de la forêt, le garçon rêvait d\u2019un gâteau très léger.\n",
    "cp1251": "Вечером мы пошли к реке, где жёлтые лодки качались среди камышей.\n",
    "shift_jis": "昨日の夕方、私たちは川へ行きました。黄色い舟が葦の間で揺れていました。\n",
}
ROWS = "".join(f"{n};{n * n % 17}.5;dry\r\n" for n in range(300))


@pytest.fixture
def short_blocks(monkeypatch):
    monkeypatch.setattr(inputs, "BLOCK", 1024)


@pytest.mark.parametrize("charset", PROSE)
def test_prose_in_any_common_encoding(save, charset):
    prose = PROSE[charset] * 30
    path = save(prose.replace("\n", "\r\n"), "a.txt", charset)
    assert posenc.read(path).content == prose.encode()
    assert inputs.read_text(path) == prose


@pytest.mark.parametrize("charset", ["cp1250", "cp852", "iso8859-2"])
def test_another_latin_code_page_needs_the_flag_that_the_note_names(save, charset):
    path = save(POLISH * 30, "a.txt", charset)
    assert posenc.read(path).notes[0].endswith("(--charset).")
    assert posenc.read(path, charset=charset).content == (POLISH * 30).encode()


@pytest.mark.parametrize("charset", ["cp1252", "utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("word", ["20 °C", "5 €", "Fee £", "Málaga", "Köln", "naïve"])
def test_one_accent_in_the_header_or_far_down(save, short_blocks, charset, word):
    assert posenc.read(save(f"t;x {word};sky\r\n{ROWS}", charset=charset)).columns == (f"x {word}",)
    late = posenc.read(save(f"t;x;sky\r\n{ROWS}300;1.5;{word}\r\n", charset=charset))
    assert late.others["sky"][-1] == word


@pytest.mark.parametrize("name", ["BMI", "MZ", "ID3", "BMW €"])
def test_a_name_is_not_the_mark_of_a_binary_format(read, name):
    data = read(f"{name},t\n5.5,1\n7.5,2\n6.5,3\n")
    assert (data.columns, data.notes[0]) == ((name,), "Took the time from 't' (--time).")


def test_what_a_logger_or_dos_leaves_is_not_binary(read):
    data = read(f"t;x;sky\r\n{ROWS}".replace("\n100;", "\n" + "\0" * 512 + "100;") + "\x1a")
    assert data.times.tolist() == list(range(300))


def test_text_that_is_not_in_its_encoding_is_refused(read, short_blocks):
    joined = f"t;Wärme;sky\r\n{ROWS}".encode() + "300;1.5;böig\r\n".encode("cp1252")
    for options in ({}, {"charset": "utf-8"}):
        with pytest.raises(posenc.InputError, match=r"not in utf-8.*--charset"):
            read(joined, **options)
    for name in ("klingon", "hex"):
        with pytest.raises(posenc.InputError, match=f"no text encoding named '{name}'"):
            read(joined, charset=name)


def test_prose_may_be_cut_inside_a_character(read):
    data = read((GERMAN * 30 + "é").encode()[:-1], "a.txt")
    assert data.content.decode() == GERMAN * 30 + "\ufffd"
    assert data.notes[0] == "U+FFFD stands for bytes that are not utf-8 (--charset)."
