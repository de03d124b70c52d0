"""Exchanges that show how to call tools, for a model whose template knows none.

They have one call, several and none, with tools that nobody is likely to have.
"""

from typing import Any, NamedTuple

from castwell.app.core.requests import Tool


class Exchange(NamedTuple):
    tools: list[Tool]
    request: str
    calls: list[dict[str, Any]]
    result: str = ""  # of its one call, if that is shown
    answer: str = ""


def _tool(name: str, description: str, required: int, **fields: tuple[str, str]) -> Tool:
    properties = {key: {"type": kind, "description": text} for key, (kind, text) in fields.items()}
    return Tool(name, description, {"properties": properties, "required": list(fields)[:required]})


def _call(tool: Tool, **arguments: Any) -> dict[str, Any]:
    return {"name": tool.name, "arguments": arguments}


_WATER = _tool(
    "water_plant",
    "Water a plant in the greenhouse.",
    required=2,
    plant=("string", "The kind of plant."),
    litres=("number", "How much water to give."),
    warm=("boolean", "Whether to warm the water."),
)
_RESERVE = _tool(
    "reserve_locker",
    "Reserve a locker at a station.",
    required=2,
    station=("string", "The station's name."),
    hours=("integer", "For how long."),
    size=("string", "The size of the locker."),
)
_TUNE = _tool(
    "tune_piano", "Book a piano tuner.", required=1, address=("string", "Where the piano is.")
)
_LUA = Tool.custom("run_lua", "Run Lua code.")
_SHELL = Tool.custom("fish_shell", "Run a command in the fish shell.")

# Without these, a small model gives a custom tool a word or two of the request.
CUSTOM_EXCHANGES = [
    Exchange(
        [_TUNE, _SHELL],
        "Count the lines of notes.txt.",
        [_call(_SHELL, input="wc -l notes.txt")],
    ),
    Exchange(
        [_LUA],
        'Use Lua to print "tick" three times.',
        [_call(_LUA, input='for i = 1, 3 do\n  print("tick")\nend')],
    ),
]
EXCHANGES = [
    Exchange(
        [_WATER],
        "Give the ferns 2 litres of water and the lemon tree 5 litres.",
        [_call(_WATER, plant="ferns", litres=2), _call(_WATER, plant="lemon tree", litres=5)],
    ),
    Exchange(
        [_TUNE], "Who invented the piano?", [], answer="Bartolomeo Cristofori invented the piano."
    ),
    Exchange(
        [_TUNE, _RESERVE],
        "I need a locker at Central for 3 hours.",
        [_call(_RESERVE, station="Central", hours=3)],
        result='{"locker": 41}',
        answer="Locker 41 at Central is yours for 3 hours.",
    ),
    Exchange(
        [_WATER], "How many litres are in a gallon?", [], answer="A US gallon is about 3.8 litres."
    ),
    Exchange(
        [_RESERVE],
        "Reserve large lockers at Northgate, Riverside and Old Town, each for 6 hours.",
        [
            _call(_RESERVE, station=station, hours=6, size="large")
            for station in ("Northgate", "Riverside", "Old Town")
        ],
    ),
]
