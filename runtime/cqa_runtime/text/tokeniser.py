"""The one tokeniser, shared by training, export and scoring."""

import html
import re
import unicodedata

from cqa_runtime.posts.threads import Thread

# Models record this name. Change it whenever any text would be split differently.
TOKENISER = "cqa-1+rjieba"

_HTML_TAGS = (
    "a|abbr|article|aside|b|big|blockquote|body|br|center|cite|code|col|dd|del|details|div|dl|dt|em|figcaption|"
    "figure|font|h[1-6]|head|hr|html|i|iframe|img|ins|kbd|li|mark|meta|ol|p|path|pre|s|section|small|source|span|"
    "strike|strong|sub|summary|sup|svg|table|tbody|td|th|thead|tr|tt|u|ul|use|video"
)
# Each pattern runs only on text that holds its marker. None can scan past the start of its own next match,
# which keeps the time linear on text full of unclosed markup.
_MARKUP = [
    (marker, re.compile(pattern, re.IGNORECASE | re.DOTALL))
    for marker, pattern in (
        (
            "<",
            r"<(?:!--.*?(?:-->|\Z)|(script|style)\b[^<>]*>.*?(?:</\1>|\Z)|/[a-z][a-z0-9]*>"
            rf"|(?:{_HTML_TAGS})(?:\s[^<>=]*+=[^<>]*+|\s*+/?)>)",
        ),
        ("[", r"\]\([^()\s]*+(?:\s\"[^\"]*\")?\)|\[(?:/?(?:quote|url|code|img)(?:=[^\[\]]*+)?|/?[bu]|/i)\]"),
        ("```", r"```[\w+#-]*+(?=\r?\n)"),
    )
]
_URL = re.compile(r"https?://[!#-;=?-~]+")
_HAN_RUN = re.compile("[\u3400-\u4dbf\u4e00-\u9fff\U00020000-\U0003134f]+")
_JOINED = r"{letter}++(?:\.{letter}++)*+(?:\+\+|#(?!\w))?"
_COMBINING = "\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u0900-\u0963\u0981-\u0df3\u0e31-\u0e3a\u0e47-\u0e4e"
_WORDS = {
    is_ascii: re.compile(_JOINED.format(letter=letter) + r"|\.(?<![\w.]\.)net\b").findall
    for is_ascii, letter in ((True, "[a-z0-9]"), (False, rf"[\w{_COMBINING}]"))
}
_CHARACTERS_PER_TOKEN = 7


def strip_markup(body: str) -> str:
    """Remove HTML, Markdown link targets, BBCode and addresses."""
    for marker, pattern in _MARKUP:
        if marker in body:
            body = pattern.sub(" ", body)
    if "://" in body:
        body = _URL.sub(" ", body)
    return html.unescape(body)


def tokenise(text: str, limit: int | None = None) -> list[str]:
    """The first `limit` words of plain text, normalised and in lower case."""
    if limit is not None and len(text) > limit * _CHARACTERS_PER_TOKEN:
        length = limit * _CHARACTERS_PER_TOKEN
        while len(words := _split(text[:length])) <= limit + 1 and length < len(text):
            length *= 2
        return words[:limit]
    return _split(text)[:limit]


def question_text(thread: Thread) -> str:
    """A title is plain text, in which `<div>` is a word; a body may hold markup."""
    return f"{thread.title or ''}\n{strip_markup(thread.body)}" if thread.body else thread.title or ""


def question_words(thread: Thread, limit: int | None = None) -> list[str]:
    return tokenise(question_text(thread), limit)


def answer_words(text: str | None, limit: int | None = None) -> list[str]:
    return tokenise(strip_markup(text or ""), limit)


def _split(text: str) -> list[str]:
    if text.isascii():
        return _WORDS[True](text.lower())
    text = unicodedata.normalize("NFKC", text).casefold().replace("_", " ")
    return _WORDS[False](_HAN_RUN.sub(_segment, text))


def _segment(run: re.Match[str]) -> str:
    import rjieba

    return f" {' '.join(rjieba.cut(run[0]))} "
