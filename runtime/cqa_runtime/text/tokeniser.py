"""The one tokeniser, shared by training, export and scoring.

A portable export carries a copy of this file, so it imports nothing else of cqa. No word depends on anything across
a space, which the cache in pieces.py relies on.
"""

import html
import re
import unicodedata
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cqa_runtime.posts.threads import Thread

# Models record this name. Change it whenever any text would be split differently.
TOKENISER = "cqa-2+rjieba"

# No pattern for markup can scan past the start of its own next match, which keeps the time linear on text that is
# full of unclosed markup.
_FLAGS = re.IGNORECASE | re.DOTALL
_HTML_TAGS = (
    "a|abbr|article|aside|b|big|blockquote|body|br|center|cite|code|col|dd|del|details|div|dl|dt|em|figcaption|"
    "figure|font|h[1-6]|head|hr|html|i|iframe|img|ins|kbd|li|mark|meta|ol|p|path|pre|s|section|small|source|span|"
    "strike|strong|sub|summary|sup|svg|table|tbody|td|th|thead|tr|tt|u|ul|use|video"
)
# What a browser would not show. If it is never closed, somebody is writing about it, and it is text.
_HIDDEN = r"!--(?:(?!<!--).)*?-->|(?P<element>script|style)\b[^<>]*+>(?:(?!<(?P=element)).)*?</(?P=element)>"
_HTML = re.compile(rf"<(?:{_HIDDEN}|/[a-z][a-z0-9]*>|(?:{_HTML_TAGS})(?:\s[^<>=]*+=[^<>]*+|\s*+/?)>)", _FLAGS)
_LINK_OR_BBCODE = re.compile(
    r"\]\([^()\s]*+(?:\s\"[^\"]*\")?\)|\[(?:/?(?:quote|url|code|img)(?:=[^\[\]]*+)?|/?[bu]|/i)\]", _FLAGS
)
_FENCE_LANGUAGE = re.compile(r"```[\w+#-]*+(?=\r?\n)")
_URL = re.compile(r"https?://[!#-;=?-~]+")
_ENDLESS_ENTITY = re.compile(r"&#[0-9]{100,}")

_RENDERED_HTML = re.compile(r"\s*+<(?:p|div|h[1-6]|ul|ol|pre|blockquote|html|!doctype)[\s>]", _FLAGS)
_CODE_MARKERS = ("`", "~~~", "    ", "\t", "[code", "[CODE", "{code", "{noformat")
# Each alternative starts with a plain character, which lets the search skip from one such character to the next.
_HIDDEN_OR_CODE = re.compile(
    rf"""<(?P<hidden>{_HIDDEN})
    | ```(?P<longer>`{{0,3}}+) [^`]*+ (?:(?!```(?P=longer))`[^`]*+)*+ (?:```(?P=longer))?
    | ``(?:[^`\n]|`(?!`))*+``
    | `(?:[^`\n]++|\n(?![ \t\r]*+\n))++`
    | \n~~~ .*? (?:\n~~~|\Z)
    | \[code(?:=[^\[\]]*+)?\] (?P<bbcode>.*?) (?:\[/code\]|\Z)
    | \{{(?:code|noformat)(?::[^{{}}]*+)?\}} [^{{]*+ (?:\{{(?!code\}}|noformat\}})[^{{]*+)*+ (?:\{{\w+\}})?
    | \n\r?\n (?:(?:[ ]{{4}}|\t)[^\n]*+[\r\n]*+)++""",
    _FLAGS | re.VERBOSE,
)

_ENDINGS = r"(?:\.{letter}++)*+(?:\+\+|#(?!\w))?|\.(?<![\w.]\.)net\b"  # As in node.js, c++, c# and .net.
_ASCII_WORDS = re.compile("[a-z0-9]++" + _ENDINGS.format(letter="[a-z0-9]")).findall
# By the time this is used, all that is left beyond ASCII is part of some word.
_LETTER = r"[^\x00-/:-`{-\x7f]"
_WORDS = re.compile(rf"\w{_LETTER}*+" + _ENDINGS.format(letter=_LETTER)).findall
_BEYOND_ASCII = re.compile(r"[^\x00-\x7f][^\x00-\x7f]*")
_is_everyday_chinese = re.compile("[一-鿿。、]+").fullmatch  # Only a short cut: _spacing gives the same words.

_SPACED_SCRIPTS = (
    "Cyrillic Armenian Georgian Ethiopic Devanagari Bengali Gurmukhi Gujarati Oriya Tamil Telugu Kannada Malayalam "
    "Sinhala Tibetan"
)
_SCRIPT_RUNS = {
    "han": r"[\p{Han}&&[\p{L}\p{N}]]+",
    "katakana": r"[\p{Katakana}&&\p{L}][[\p{Katakana}&&\p{L}]\p{M}ー]*",
    "hangul": r"[\p{Hangul}&&\p{L}]+",
    "unspaced": "|".join(
        rf"(?:[{script}&&\p{{L}}]\p{{M}}*)+"
        for script in (r"\p{scx=Hiragana}", r"\p{Line_Break=SA}", r"[\p{Yi}\p{Javanese}\p{Balinese}]")
    ),
    "abjad": r"(?:[\p{scx=Arabic}&&\p{L}--\p{scx=Latin}]\p{M}*)+|(?:[\p{Hebrew}&&\p{L}]\p{M}*)+",
    # One or two Greek letters are a symbol, as in Δx or μm, and stay with the Latin ones beside them.
    "spaced": "|".join(rf"(?:[\p{{{script}}}&&\p{{L}}][\p{{M}}ʼ]*)+" for script in _SPACED_SCRIPTS.split())
    + r"|(?:[\p{Greek}&&\p{L}]\p{M}*){3,}",
    "latin": r"[[\p{Latin}\p{Greek}\p{Common}]&&\p{L}]|[a-z0-9\p{Inherited}--\p{Me}]",
    "digit": r"\p{Nd}",
    "other_script": r"(?:[[\p{L}\p{N}]--[\p{Latin}\p{Han}]]\p{M}*)+",
    "gap": r"[^\p{L}\p{N}\x00-\x7f]+|.",
}
_CHARACTERS_PER_TOKEN = 7
_LONGEST_CACHED_RUN = 24
_SHORT_TEXT = 2000


def unescape(text: str) -> str:
    """As html.unescape, which fails on a reference with thousands of digits."""
    return html.unescape(_ENDLESS_ENTITY.sub(" ", text) if "&#" in text else text)


def strip_markup(body: str) -> str:
    """Remove HTML, Markdown link targets, BBCode and addresses. Code is text, whatever it holds."""
    if ("<" in body or "[" in body) and not _RENDERED_HTML.match(body) and any(map(body.__contains__, _CODE_MARKERS)):
        body = _HIDDEN_OR_CODE.sub(_code_as_text, "\n\n" + body).removeprefix("\n\n")
    if "<" in body:
        body = _HTML.sub(" ", body)
    if "[" in body:
        body = _LINK_OR_BBCODE.sub(" ", body)
    if "```" in body:
        body = _FENCE_LANGUAGE.sub(" ", body)
    if "://" in body:
        body = _URL.sub(" ", body)
    return unescape(body) if "&" in body else body


def tokenise(text: str, limit: int | None = None) -> list[str]:
    """The first `limit` words of plain text, normalised and in lower case."""
    if limit is not None and len(text) > limit * _CHARACTERS_PER_TOKEN:
        length = limit * _CHARACTERS_PER_TOKEN
        while len(words := _split(text[:length])) <= limit + 1 and length < len(text):
            length *= 2
        return words[:limit]
    return _split(text)[:limit]


def question_text(thread: "Thread") -> str:
    """A title is plain text, in which `<div>` is a word; a body may hold markup."""
    return f"{thread.title or ''}\n{strip_markup(thread.body)}" if thread.body else thread.title or ""


def question_words(thread: "Thread", limit: int | None = None) -> list[str]:
    return tokenise(question_text(thread), limit)


def answer_words(text: str | None, limit: int | None = None) -> list[str]:
    return tokenise(strip_markup(text or ""), limit)


def normalised(text: str) -> str:
    """Without differences of case, width or composition."""
    if len(text) > _SHORT_TEXT:
        # Normalising sorts each pile of marks, in a time that grows as the square of its height.
        text = _pattern(r"([\p{M}\p{Grapheme_Extend}]{30})[\p{M}\p{Grapheme_Extend}]+").sub(r"\1", text)
    # The Turkish İ folds to an i with a second dot.
    return unicodedata.normalize("NFKC", text).casefold().replace("i\u0307", "i")


def _code_as_text(match: re.Match[str]) -> str:
    if match["hidden"]:
        return " "
    code = match[0] if match["bbcode"] is None else f" {match['bbcode']} "
    return code.replace("<", " ").replace("[", " ").replace("]", " ")


def _split(text: str) -> list[str]:
    if text.isascii():
        return _ASCII_WORDS(text.lower())
    text = _BEYOND_ASCII.sub(_with_gaps, normalised(text).replace("_", " "))
    return _ASCII_WORDS(text) if text.isascii() else _WORDS(text)


def _with_gaps(match: re.Match[str]) -> str:
    run = match[0]
    if _is_everyday_chinese(run):
        return f" {' '.join(_han_segmenter()(run)).replace('。', ' ').replace('、', ' ')} "
    return _cached_spacing(run) if len(run) <= _LONGEST_CACHED_RUN else _spacing(run)


def _spacing(run: str) -> str:
    """A run of characters beyond ASCII, with spaces between its words and in place of all that is no word."""
    if all(unicodedata.category(character)[0] in "PSZ" for character in run):
        return " "  # English seldom has more than this, and then need not load `regex`.
    invisible, scripts = _run_patterns()
    if (visible := invisible.sub("", run)) != run:
        run = normalised(visible)
    return str(scripts.sub(_script_words, run))


_cached_spacing = lru_cache(1 << 14)(_spacing)


def _script_words(match: re.Match[str]) -> str:
    """The words of a run in one script. Only Latin letters and digits may be part of one word with ASCII."""
    run = match[0]
    match match.lastgroup:
        case "latin":
            return run
        case "digit":
            return str(unicodedata.digit(run, 0))
        case "gap":
            return " "
        case "han":
            words = _han_segmenter()(run)
        case "katakana":
            # A run is one borrowed word, or several with nothing between them.
            words = [*_grams(run, 3), run] if len(run) > 3 else [run]
        case "hangul":
            # Particles are written onto the word, which may be a single syllable.
            words = [run[0], *_grams(run, 2)]
        case "unspaced":
            words = _grams(_pattern(r"\P{M}\p{M}*").findall(run), 2) or [run]
        case "abjad":
            # Vowel points and stretching are optional, and mostly left out.
            words = [_pattern(r"[\p{M}\N{ARABIC TATWEEL}]").sub("", run)]
        case _:
            words = [run]
    return f" {' '.join(words)} "


def _grams(letters: str | list[str], size: int) -> list[str]:
    return ["".join(letters[start : start + size]) for start in range(len(letters) - size + 1)]


@cache
def _run_patterns() -> tuple[Any, Any]:
    scripts = "|".join(f"(?P<{name}>{pattern})" for name, pattern in _SCRIPT_RUNS.items())
    return _pattern(r"\p{Default_Ignorable_Code_Point}+"), _pattern(scripts)


@cache
def _pattern(source: str) -> Any:
    """Unlike `re`, `regex` knows Unicode's scripts and categories."""
    import regex

    return regex.compile(source, regex.VERSION1 | regex.DOTALL)


@cache
def _han_segmenter() -> Any:
    import rjieba

    return rjieba.cut
