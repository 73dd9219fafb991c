"""Text from a stream, in pieces that end where a record does."""

import codecs
import io
import re
from typing import BinaryIO

from widrow.errors import InputError

LONGEST_RECORD = 16_000_000
"""In characters: a line, or the lines that a quoted cell spans."""

_CHUNK = 1 << 21


class Chunks:
    """Reads any line ends as "\\n". Bytes that don't decode stay in the text, for `encoded`."""

    def __init__(self, stream: BinaryIO, name: str, encoding: str | None) -> None:
        self._name, self._encoding = name, encoding or "UTF-8"
        try:
            is_utf8 = codecs.lookup(self._encoding).name == "utf-8"
            codec = "utf-8-sig" if is_utf8 else self._encoding
            self._text = io.TextIOWrapper(stream, codec, errors="surrogateescape")
        except LookupError:
            raise InputError(f'There is no encoding "{encoding}". Try cp1252 or utf-16.') from None

    def read_lines(self, line: int, least: int = 0) -> str:
        """Return the next whole lines, and `least` of them if that takes no absurd size."""
        try:
            text = self._text.read(_CHUNK)
            while least and text.count("\n") < least and len(text) < 4 * LONGEST_RECORD:
                if not (more := self._text.read(len(text))):
                    break
                text += more
            text += self._text.readline(LONGEST_RECORD)
        except UnicodeError:
            raise self._not_text(self._name) from None
        if len(text) - text.rfind("\n") > LONGEST_RECORD:
            line += text.count("\n")
            raise InputError(
                f"{self._name}, line {line}: A line may have up to {LONGEST_RECORD:,} characters."
                " Check that this is a CSV file."
            )
        return text if text.endswith("\n") or not text else text + "\n"

    def completed(self, text: str, line: int, separator: str) -> str:
        """Return `text`, which starts on `line`, with the rest of a quoted cell that it cuts."""
        if '"' not in text or text.count('"') % 2 == 0:
            return text
        # A quote opens a cell only at the cell's start. Group 1 is empty if it never closes.
        cell = re.compile(rf'(?:^|{re.escape(separator)}) *"(?:[^"]+|"")*+("?)', re.MULTILINE)
        start = 0
        while opening := next((m for m in cell.finditer(text, start) if not m[1]), None):
            start = opening.start()
            rest = "" if len(text) - start > LONGEST_RECORD else self._through_next_quote()
            if not rest:
                raise unclosed_quote(self._name, line + text.count("\n", 0, start))
            text += rest
        return text

    def encoded(self, text: str, line: int) -> bytes:
        """Return `text`, which starts on `line`, as UTF-8."""
        try:
            return text.encode()
        except UnicodeEncodeError as error:
            line += text.count("\n", 0, error.start)
            raise self._not_text(f"{self._name}, line {line}") from None

    def _through_next_quote(self) -> str:
        """Read on to the end of the next line that has an odd number of quotes."""
        lines, size = [], 0
        while size <= LONGEST_RECORD and (line := self._text.readline(LONGEST_RECORD)):
            lines.append(line if line.endswith("\n") else line + "\n")
            size += len(line)
            if line.count('"') % 2:
                break
        return "".join(lines)

    def _not_text(self, place: str) -> InputError:
        return InputError(
            f"{place}: This is not {self._encoding} text. Save the table as UTF-8 CSV or as"
            ' Parquet, or name its encoding, as in `encoding="cp1252"`.'
        )


def unclosed_quote(name: str, line: int) -> InputError:
    return InputError(
        f"{name}, line {line}: A quote here does not close at the end of its cell."
        " Close it, and double any quote inside the cell."
    )
