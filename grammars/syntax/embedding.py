"""What a grammar needs in order to hold JSON, or another grammar."""

from collections.abc import Callable

from castwell.grammars.automata.expr import Call, Expr, Rules, map_parts

# Takes a schema's JSON text, and returns a call that stands for a value which meets it.
EmbedSchema = Callable[[str], Call]

# A call with no text, after a lazy terminal. A reading that gets there ends all others.
LAZY_END = Call("%lazy")


def prefixed(rules: Rules, prefix: str) -> Rules:
    """Rename the rules, so that they can join others. Calls that lead outside them stay."""

    def renamed(expr: Expr) -> Expr:
        if isinstance(expr, Call) and expr.rule in rules:
            return Call(prefix + expr.rule)
        return map_parts(expr, renamed)

    return {prefix + name: renamed(body) for name, body in rules.items()}
