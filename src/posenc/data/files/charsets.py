"""Which encoding a text file is in."""

import codecs
import re
from typing import TextIO

from posenc.core.errors import InputError
from posenc.data.files.sources import BLOCK, Source

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_WESTERN = ["cp1252", "cp1254", "mac_roman", "cp850"]
_EASTERN = ["cp1250", "iso8859_2", "cp1257"]
_OTHER = ["cp1251", "koi8_r", "cp866", "cp1253", "cp1255", "cp1256", "cp874"]
_OTHER += ["gb18030", "cp932", "euc_jp", "cp949", "big5"]
_CONTROL = re.compile(r"\x00+|[\x01-\x08\x0e-\x19\x1c-\x1e]")
# A whole field of two-byte characters, as in Chinese, Japanese and Korean headers.
_PAIRED = re.compile(rb"(?:^|[,;\t])(?:[\x81-\xfe][\x40-\xfe]){2,}(?:$|[,;\t])", re.MULTILINE)
# What Western code pages take for a sign, such as ³, is a letter in others.
_SIGN_IN_WORD = re.compile(rb"[A-Za-z][\xa3\xa5\xb3\xb9\xbe\xbf][a-z]")
_FEWEST_ACCENTS = 60  # fewer cannot tell one Latin code page from another


def find_charset(source: Source, given: str | None, notes: list[str]) -> str:
    """The codec for `source`. Binary files are refused."""
    head = source.head(BLOCK // 16)
    charset = given or _wide(head) or "utf-8"
    try:
        text = head.decode(charset, "replace")
    except (LookupError, UnicodeError):
        raise InputError(
            f"There is no text encoding named {given!r}. Give --charset a name such as utf-8, "
            "cp1252 or shift_jis."
        ) from None
    if len(_CONTROL.findall(text)) > len(text.replace("\0", "")) // 100 + bool(text.strip("\0")):
        raise InputError(
            f"{source.name} is a binary file, not a table or text. Save it as CSV, xlsx, "
            "Parquet or JSON Lines."
        )
    block = _first_undecodable(source, charset)
    if block is not None and charset == "utf-8" and not given and not _mostly_utf8(block):
        charset = _legacy(block)
        block = _first_undecodable(source, charset)
    if block is not None and given:
        raise InputError(f"{source.name} is not in {given}. Change or leave out --charset.")
    if charset != "utf-8" and not given:
        notes.append(f"Read the text as {charset} (--charset).")
    if block is not None:
        notes.append(f"Replaced bytes that are not {charset} with U+FFFD (--charset).")
    return codecs.lookup(charset).name


def open_text(source: Source, charset: str) -> TextIO:
    """The text with no byte-order mark, and `\\n` for every kind of line end."""
    return source.path.open(
        encoding="utf-8-sig" if charset == "utf-8" else charset, errors="replace"
    )


def _wide(head: bytes) -> str | None:
    for mark, charset in _MARKS.items():
        if head.startswith(mark):
            return charset
    even, odd = head[::2].count(0), head[1::2].count(0)
    if max(even, odd) > max(len(head) // 20, 10 * min(even, odd)):
        return "utf-16-be" if even > odd else "utf-16-le"
    return None


def _first_undecodable(source: Source, charset: str) -> bytes | None:
    decoder = codecs.getincrementaldecoder(charset)()
    with source.path.open("rb") as file:
        while block := file.read(BLOCK):
            try:
                decoder.decode(block, final=len(block) < BLOCK)
            except UnicodeError:
                return block
    return None


def _mostly_utf8(block: bytes) -> bool:
    text = block.decode("utf-8", "replace")
    broken = text.count("\ufffd")
    return len(text) - len(text.encode("ascii", "ignore")) - broken > 2 * broken


def _legacy(block: bytes) -> str:
    from charset_normalizer import from_bytes

    # The digits of a table say nothing of its language, and would drown the few words that do.
    marked = (line for line in block.splitlines()[:20_000] if not line.isascii())
    lines = dict.fromkeys(re.sub(rb"(?<![\x80-\xff])[-\d.,]+", b"0", line) for line in marked)
    sample = b"\n".join(list(lines)[:2000])
    runs = [len(run) for run in re.findall(rb"[\x80-\xff]+", sample)]
    accents = sum(run for run in runs if run <= 2) > 0.75 * sum(runs)
    western = "latin-1" if re.search(rb"[\x81\x8d\x8f\x90\x9d]", sample) else "cp1252"
    foreign = _PAIRED.search(sample) or _SIGN_IN_WORD.search(sample)
    if accents and sum(runs) < _FEWEST_ACCENTS and not foreign:
        return western
    latin = _EASTERN if _SIGN_IN_WORD.search(sample) else _WESTERN + _EASTERN
    matches = from_bytes(sample, cp_isolation=latin + _OTHER, preemptive_behaviour=False)
    best = matches.best()
    if best is None:
        return western
    for match in matches:
        close = match.chaos <= best.chaos + 0.01 and match.coherence >= best.coherence - 0.03
        if accents and close and "cp1252" in match.could_be_from_charset:
            return western
    return best.encoding
