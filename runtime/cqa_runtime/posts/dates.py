"""The UTC days that models count in."""

from datetime import UTC, datetime, timedelta

DAY = timedelta(days=1)


def in_utc(moment: datetime) -> datetime:
    """A time with no zone is taken as UTC."""
    return datetime.combine(moment, moment.time(), UTC) if moment.tzinfo is None else moment.astimezone(UTC)


def start_of_day(moment: datetime) -> datetime:
    return in_utc(moment).replace(hour=0, minute=0, second=0, microsecond=0)
