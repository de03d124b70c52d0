"""Small deterministic automata, built whole, and the operations that a regex has no syntax for."""

from castwell.grammars.automata import chars
from castwell.grammars.automata.expr import ANY_TEXT, END, Automaton, Expr, Look, Moves, seq, walk
from castwell.grammars.automata.nfa import Nfa
from castwell.grammars.automata.numbering import Numbering, check_state_count
from castwell.grammars.automata.subsets import Subsets, start_at


def determinize(expr: Expr) -> Automaton:
    """Return an automaton with no dead ends. Look-arounds see only the text of `expr`."""
    subsets = Subsets(Nfa(), expr)
    [entry] = subsets.entries
    behind = subsets.behind_at_start
    states = Numbering((subsets.close(start_at(entry), behind), behind))
    moves = []
    accepting = set()
    for state, (threads, behind) in enumerate(states):
        if subsets.accepts(threads):
            accepting.add(state)
        closed_behind = subsets.close_behind(behind)
        targets = []
        for class_id in subsets.next_classes(threads):
            next_behind = subsets.step_behind(closed_behind, class_id)
            next_threads = subsets.close(subsets.step(threads, class_id), next_behind)
            target = states.number((next_threads, next_behind))
            targets.append((subsets.alphabet.classes[class_id], target))
        moves.append(chars.union_by_key(targets))
        check_state_count(len(states))
    return _trimmed(moves, accepting)


def self_contained(expr: Expr) -> Expr:
    """Return a regex that can be part of a longer text, and whose anchors see only its own."""
    if any(isinstance(part, Look) for part in walk(expr)):
        return determinize(expr)
    return expr


def intersection(first: Expr, *others: Expr) -> Automaton:
    looks = [Look(seq(determinize(other), END)) for other in others]
    return determinize(seq(*looks, determinize(first)))


def complement(expr: Expr) -> Automaton:
    is_not_whole_text = Look(seq(determinize(expr), END), is_positive=False)
    return determinize(seq(is_not_whole_text, ANY_TEXT))


def without_empty_text(automaton: Automaton) -> Automaton:
    if 0 not in automaton.accepting:
        return automaton
    # A loop may lead back to the start, so that stays, and a copy of it comes first.
    moves = []
    for old_moves in (automaton.moves[0], *automaton.moves):
        moves.append(tuple((ranges, target + 1) for ranges, target in old_moves))
    return _trimmed(moves, {state + 1 for state in automaton.accepting})


def shortest_matches(automaton: Automaton) -> Automaton:
    """Keep the texts that do not begin with another. The automaton must be deterministic."""
    moves = list(automaton.moves)
    for state in automaton.accepting:
        moves[state] = ()
    return _trimmed(moves, set(automaton.accepting))


def _trimmed(moves: list[Moves], accepting: set[int]) -> Automaton:
    """Keep the start, and the states that lie between it and an accepting one."""
    sources: list[list[int]] = [[] for _ in moves]
    for state, state_moves in enumerate(moves):
        for _, target in state_moves:
            sources[target].append(state)
    can_end = Numbering(*accepting)
    for state in can_end:
        for source in sources[state]:
            can_end.number(source)
    live = set(can_end)

    kept = Numbering(0)
    kept_moves = []
    for state in kept:
        live_moves = [(ranges, target) for ranges, target in moves[state] if target in live]
        kept_moves.append(tuple((ranges, kept.number(target)) for ranges, target in live_moves))
    kept_accepting = [number for number, state in enumerate(kept) if state in accepting]
    return Automaton(tuple(kept_moves), frozenset(kept_accepting))
