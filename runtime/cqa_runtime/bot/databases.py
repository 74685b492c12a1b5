"""Opens the bot's two SQLite files."""

import sqlite3
from pathlib import Path

from cqa_runtime.support.errors import CqaError

_WAIT_SECONDS = 60


def open_database(path: Path, application: int, version: int, tables: str) -> sqlite3.Connection:
    """Creates the file, readable only by its owner, if there is none. Deleted rows are overwritten."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if not path.exists():
        path.touch(mode=0o600)
    try:
        database = sqlite3.connect(path, _WAIT_SECONDS)
        database.executescript("PRAGMA secure_delete = ON; BEGIN IMMEDIATE")
        if not database.execute("SELECT 1 FROM sqlite_master").fetchone():
            for statement in (f"PRAGMA application_id = {application}", f"PRAGMA user_version = {version}"):
                database.execute(statement)
            for statement in tables.split(";"):
                database.execute(statement)
        database.commit()
        (found,), (found_version,) = (
            *database.execute("PRAGMA application_id"),
            *database.execute("PRAGMA user_version"),
        )
    except sqlite3.DatabaseError as error:
        raise CqaError(f"{path} cannot be used: {error}") from None
    if found != application:
        raise CqaError(f"{path} is not the file that cqa-bot keeps under that name, so it is left alone")
    if found_version > version:
        raise CqaError(f"{path} has format {found_version}, which needs a later cqa; this one reads up to {version}")
    return database
