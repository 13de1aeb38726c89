from actors.domain.errors import RecordError


class RecordLocked(RecordError):
    """Another session is writing to the record. Unlike any other `RecordError`, it ends when that one does."""


def locked(name: str) -> RecordLocked:
    return RecordLocked(f"{name} is locked: another session is writing to it")
