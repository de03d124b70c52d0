"""What an extraction asks of the model, whatever its document. Tuning follows the same plan."""

from typing import Any

import msgspec
from msgspec.structs import replace

from castwell.app.core.extraction.asking import ask_every_key, field_descriptions
from castwell.app.core.extraction.capitals import in_ordinary_case
from castwell.app.core.learning.examples import Example
from castwell.app.core.learning.lessons import Lesson, completed, lesson_from, one_line
from castwell.app.core.learning.places import FieldPath, Place
from castwell.app.core.learning.quoting import mark_quoting
from castwell.grammars.constraint import Constraint
from castwell.grammars.forms.schema.dialects import walk
from castwell.grammars.forms.schema.repairs import repair
from castwell.models.protocol import Grounding, Teacher, Values

_FREE_MARK = b'"x-quote":false'


class Plan:
    def __init__(self, constraint: Constraint, teacher: Teacher, free: list[FieldPath]) -> None:
        """`free` are the fields whose labels do not quote their texts."""
        schema = decode_schema(constraint.source)
        self.grounding = Grounding(field_descriptions(schema), teacher)
        self.is_taught = teacher != "none"
        mark_quoting(schema, ((path, False) for path in free))
        self.constraint = constraint
        self.asking = constraint
        if ask_every_key(schema) or free:
            self.asking = replace(constraint, source=msgspec.json.encode(schema).decode())
        self.schema = schema
        self._root = Place.of(schema)

        # A pattern is matched against the document's own letters, and a free label may copy them.
        source = msgspec.json.encode(schema)
        has_free_labels = self.is_taught and _FREE_MARK in source
        self._may_change_case = b'"pattern' not in source and not has_free_labels

    def shown(self, text: str) -> str:
        return in_ordinary_case(text) if self._may_change_case else text

    def lesson(self, example: Example, values: Values) -> Lesson:
        return lesson_from(example._replace(text=self.shown(example.text)), self._root, values)

    def record_text(self, example: Example) -> str:
        """Return its record as `asking` would accept it."""
        return one_line(completed(self._root, example.value))


def decode_schema(source: str) -> Any:
    try:
        root = msgspec.json.decode(source)
    except msgspec.DecodeError, RecursionError:  # compiling will report it
        return None
    for schema in walk(root, seen=set()):
        repair(schema, root)
    return root
