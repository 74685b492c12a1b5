"""The words of a Slack message."""

import re
from typing import Any

from cqa_runtime.importers.base import Record, optional_text

_LINK = re.compile(r"<[^<>|]*(?:\|(?P<label>[^<>]*))?>")
_TITLE = re.compile(r"[^\n]{1,120}(?=\s|$)|.{0,120}")
_CONTROLS = {"actions", "button", "image", "input"}


def text_of(message: Record) -> str:
    """`text` repeats the blocks of what a person typed, but for an app's message it is only a notification."""
    blocks = message.get("blocks") or []
    typed = _plain(message.get("text"))
    if typed and all(block.get("type") == "rich_text" for block in blocks):
        return typed
    return _block_text(blocks).strip() or typed or _attached_text(message)


def title_and_body(text: str) -> tuple[str, str]:
    title = _TITLE.match(text)[0]  # type: ignore[index]
    return title, text[len(title) :].strip()


def _plain(marked_up: object) -> str:
    """Without mentions and bare links. Slack escapes three characters and no others."""
    text = _LINK.sub(lambda link: link["label"] or "", optional_text(marked_up) or "")
    return text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&").strip()


def _block_text(block: Any) -> str:
    if isinstance(block, list):
        return "".join(map(_block_text, block))
    if not isinstance(block, dict) or block.get("type") in _CONTROLS:
        return ""
    if block.get("type") in ("text", "link"):
        return optional_text(block.get("text")) or ""
    if isinstance(block.get("text"), str):
        return _plain(block["text"]) + "\n"
    inner = _block_text([block.get("text"), block.get("fields"), block.get("elements")])
    return inner + "\n" if inner and not inner.endswith("\n") else inner


def _attached_text(message: Record) -> str:
    """What a message with no words of its own shares: another message, an app's card or a file."""
    parts = []
    for attached in [*(message.get("attachments") or []), *(message.get("files") or [])]:
        parts += [_plain(attached.get(name)) for name in ("pretext", "title", "text")]
        parts.append(_block_text(attached.get("blocks")).strip())
    return "\n".join(filter(None, parts))
