"""Keeps passwords out of a run's scenario, history and result."""

import re
from typing import Any

HIDDEN = "***"

_TELLING = r"pass(?!ive)|pwd|secret|token|credential|(?:api|access|private)[_-]?key"
_SECRET = rf"[\w.-]{{0,60}}(?:{_TELLING})[\w.-]{{0,60}}"
_NAME = re.compile(_SECRET, re.IGNORECASE)
_FLAG = re.compile(f"-{_SECRET}", re.IGNORECASE)
_IN_TEXT = re.compile(
    rf"://[^/\s:@]*:(?P<login>[^/\s]+)@"
    rf"|(?<![\w.-])(?:{_SECRET}=|--{_SECRET} +)(?P<value>\"[^\"]*\"|'[^']*'|[^\s&;]+)",
    re.IGNORECASE,
)
_MIN_LENGTH = 4  # anything shorter turns up in ordinary text


class Secrets:
    """Hides what looks like a password, and remembers it so as to hide it wherever it recurs."""

    def __init__(self) -> None:
        self._known: set[str] = set()

    def hide(self, text: str) -> str:
        text = _IN_TEXT.sub(self._replace, text)
        for secret in sorted(self._known, key=len, reverse=True):
            text = text.replace(secret, HIDDEN)
        return text

    def hide_in(self, data: Any, label: str = "") -> Any:
        """A copy of plain data. A text is hidden whole if its key, or the flag before it, tells."""
        if isinstance(data, dict):
            return {
                key: self.hide_in(value, key if _NAME.fullmatch(key) else "")
                for key, value in data.items()
            }
        if isinstance(data, list):
            flags = [word if _FLAG.fullmatch(str(word)) else "" for word in data]
            return [self.hide_in(*pair) for pair in zip(data, ["", *flags], strict=False)]
        if not isinstance(data, str):
            return data
        return self._learn(data) if label else _IN_TEXT.sub(self._replace, data)

    def _replace(self, found: re.Match[str]) -> str:
        start, end = (at - found.start() for at in found.span(found.lastgroup or 0))
        return found[0][:start] + self._learn(found[0][start:end]) + found[0][end:]

    def _learn(self, secret: str) -> str:
        if len(secret) >= _MIN_LENGTH:
            self._known.add(secret.strip("\"'"))
        return HIDDEN
