"""Limits on constraints. docs/constraints.md lists them for users."""

SOURCE_CHARACTERS = 8_000_000
NESTING = 200  # of a schema's JSON, of groups, and of references that follow one another
JSON_DEPTH = 128  # of the generated text; common parsers give up soon after
NFA_STATES = 300_000  # counted repetition is unrolled into these
SCHEMA_EFFORT = 300_000  # of building a schema's whole graph: see VariantBuilder.effort
SCHEMA_STEPS = 100_000  # of rewriting, for one value and those that it requires
SCHEMA_TERMS = 1_000  # subschemas that apply to one value
DFA_STATES = 60_000  # in a Lark terminal, and in one search for a way to finish a regex
DFA_BYTES = 128 << 20  # the states that all the DFAs of a process have made as they were used
SHORTEST_TEXT_BYTES = 1_000_000
VALIDATION_VISITS = 200_000  # subschemas that a validator may have to try on one value
PARSER_STEPS_PER_CHARACTER = 20_000
INDENT = 64

COMPILE_SECONDS = 3.0  # of processor time
COMPILE_MEMORY_BYTES = 256 << 20  # beyond what the libraries take
COMPILED_BYTES = 128 << 20
# Constraints of this size or more are loaded one at a time, and counted while in use.
LARGE_COMPILED_BYTES = 512 << 10
COMPILE_STACK_BYTES = 8 << 20
CHECK_SECONDS_PER_TEXT = 0.002  # added to the time for compiling
CHECK_SECONDS_PER_CHARACTER = 0.000_05
