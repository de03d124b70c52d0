"""Gives a constraint its form."""

import json

from castwell.grammars import limits
from castwell.grammars.constraint import Constraint, TooComplexError
from castwell.grammars.cursor import Form
from castwell.grammars.forms.arguments.form import ArgumentsForm
from castwell.grammars.forms.choices import ChoiceForm
from castwell.grammars.forms.context_free import GrammarForm
from castwell.grammars.forms.inline_schemas import InlineSchemas
from castwell.grammars.forms.regex import RegexForm
from castwell.grammars.forms.schema.form import JsonForm
from castwell.grammars.syntax.gbnf import looks_like_gbnf, parse_gbnf
from castwell.grammars.syntax.lark import parse_lark
from castwell.grammars.syntax.structural_tags.translation import parse_structural_tag


def parse(constraint: Constraint) -> Form:
    source = constraint.source
    if len(source) > limits.SOURCE_CHARACTERS:
        message = f"the constraint is over {limits.SOURCE_CHARACTERS:,} characters long"
        raise TooComplexError(message)
    match constraint.kind:
        case "json" if constraint.argument_syntax:
            return ArgumentsForm(source, constraint.extra_keys, constraint.argument_syntax)
        case "json":
            return JsonForm(source, constraint.extra_keys)
        case "regex":
            return RegexForm(source)
        case "choice":
            return ChoiceForm(json.loads(source))
    schemas = InlineSchemas(constraint.extra_keys)
    if constraint.kind == "structural_tag":
        grammar = parse_structural_tag(source, schemas.embed)
    elif _is_gbnf(constraint):
        grammar = parse_gbnf(source)
    else:
        grammar = parse_lark(source, schemas.embed)
    return GrammarForm(grammar, schemas.by_source.values())


def _is_gbnf(constraint: Constraint) -> bool:
    if constraint.syntax:
        return constraint.syntax == "gbnf"
    return looks_like_gbnf(constraint.source)
