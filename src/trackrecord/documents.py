"""Reads the YAML and JSON files that hold policies and schemas."""

import json
import re
from collections import Counter
from pathlib import Path
from typing import Any

import yaml

from trackrecord.errors import Invalid, shown
from trackrecord.record import check_size

_PLAIN_VALUES = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"-?(?:0|[1-9][0-9]*)",
    "float": r"-?(?:(?:0|[1-9][0-9]*)(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?",
    "merge": "<<",
}


class _Loader(yaml.SafeLoader):
    """A YAML loader that reads keys as text, and so any value that JSON would not read as another type.

    By PyYAML's own rules `no` is false, `010` is 8, and `12:30` is 750.
    """

    yaml_implicit_resolvers = {
        None: [
            (f"tag:yaml.org,2002:{tag}", re.compile(f"(?:{form})$"))
            for tag, form in _PLAIN_VALUES.items()
        ]
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        keys = [
            key for key, _ in node.value if isinstance(key, yaml.ScalarNode) and key.value != "<<"
        ]
        for key in keys:
            key.tag = "tag:yaml.org,2002:str"
        _once_each([(key.value, None) for key in keys])
        return super().construct_mapping(node, deep)


def read_document(path: str | Path) -> Any:
    """The content of a JSON file, or else of a YAML file."""
    try:
        data = Path(path).read_bytes()
        is_json = Path(path).suffix == ".json"
        document = (
            json.loads(data, object_pairs_hook=_once_each) if is_json else yaml.load(data, _Loader)
        )
    except (OSError, ValueError, RecursionError, yaml.YAMLError) as error:
        raise Invalid(f"cannot read {path}: {error}") from None
    check_size(document, str(path))
    return document


def _once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Build a dict, refusing a key that is given twice, whose last value both parsers would silently keep."""
    if len(found := dict(pairs)) < len(pairs):
        twice = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise ValueError(f"it gives {shown(twice)} twice; keep one")
    return found
