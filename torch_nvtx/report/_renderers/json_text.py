"""A report or a comparison as JSON. Its keys are the names of the records' fields."""

from .._model import FORMAT


def dumps(record: object) -> str:
    import msgspec  # slow to import, and often not needed

    return f'{{"format":{FORMAT},{msgspec.json.encode(record).decode()[1:]}\n'
