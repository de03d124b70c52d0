"""String formats, as regexes that allow only what both jsonschema-rs and Python's own parsers accept."""

_LEAP_YEAR = r"(\d\d(0[48]|[2468][048]|[13579][26])|([02468][048]|[13579][26])00)"
_DAY = r"(0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31"
_DATE = rf"(?!0000)(\d{{4}}-({_DAY})|{_LEAP_YEAR}-02-29)"
_CLOCK = r"([01]\d|2[0-3]):[0-5]\d"
_TIME = rf"{_CLOCK}:[0-5]\d(\.\d{{1,12}})?([Zz]|[+-]{_CLOCK})"
_HOURS = r"T(\d+H(\d+M(\d+S)?)?|\d+M(\d+S)?|\d+S)"
_OCTET = r"(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_IPV4 = rf"{_OCTET}(\.{_OCTET}){{3}}"
_HEX = r"[0-9a-fA-F]"
_GROUP = rf"{_HEX}{{1,4}}"
_LABEL = r"(?![a-zA-Z0-9-]{2}--)[a-zA-Z0-9]([a-zA-Z0-9-]{0,61}[a-zA-Z0-9])?"
_ATOM = r"[a-zA-Z0-9!#$%&'*+/=?^_`{|}~-]+"
_EMAIL = rf"(?=[^@]{{1,64}}@){_ATOM}(\.{_ATOM})*@{_LABEL}(\.{_LABEL})+"
_POINTER = r"(/([^~/]|~[01])*)*"


def _ipv6() -> str:
    def groups(least: int, most: int) -> str:
        return f"({_GROUP}:){{{least},{most}}}"

    options = [f"{groups(7, 7)}{_GROUP}", f"{groups(6, 6)}{_IPV4}"]
    for before in range(8):
        after = [f"{groups(0, 6 - before)}{_GROUP}"] * (before < 7) + [
            f"{groups(0, 5 - before)}{_IPV4}"
        ] * (before < 6)
        options.append(f"{groups(before, before) if before else ':'}:({'|'.join(after)})?")
    return "|".join(options)


def _uri(extra: str, relative: bool) -> str:
    def run(more: str) -> str:
        return rf"([a-zA-Z0-9._~!$&'()*+,;={extra}{more}-]|%{_HEX}{_HEX})"

    authority = rf"//({run(':')}*@)?{run('')}*(:\d*)?(/{run(':@/')}*)?"
    tail = rf"(\?{run(':@/?')}*)?(#{run(':@/?')}*)?"
    absolute = rf"[a-zA-Z][a-zA-Z0-9+.-]*:({authority}|(?!//){run(':@/')}*){tail}"
    return absolute + rf"|({authority}|(?!//){run('@')}*(/{run(':@/')}*)?){tail}" * relative


_IRI_CHARACTERS = r"\u00a0-\ud7ff"
_VARIABLE = r"\w+(\.\w+)*(:[1-9]\d{0,3}|\*)?"

PATTERNS = {
    "date": _DATE,
    "time": _TIME,
    "date-time": f"{_DATE}[Tt]{_TIME}",
    "duration": rf"P((\d+Y(\d+M(\d+D)?)?|\d+M(\d+D)?|\d+D)({_HOURS})?|{_HOURS}|\d+W)",
    "uuid": rf"{_HEX}{{8}}(-{_HEX}{{4}}){{3}}-{_HEX}{{12}}",
    "ipv4": _IPV4,
    "ipv6": _ipv6(),
    "hostname": rf"{_LABEL}(\.{_LABEL})*",
    "email": _EMAIL,
    "uri": _uri("", relative=False),
    "uri-reference": _uri("", relative=True),
    "iri": _uri(_IRI_CHARACTERS, relative=False),
    "iri-reference": _uri(_IRI_CHARACTERS, relative=True),
    "uri-template": rf"([!#$&(-;=?-\[\]_a-z~]|%{_HEX}{_HEX}|\{{[+#./;?&]?{_VARIABLE}(,{_VARIABLE})*\}})*",
    "json-pointer": _POINTER,
    "relative-json-pointer": rf"(0|[1-9]\d*)(#|{_POINTER})",
    "idn-email": r"[^@\s]+@[^@\s]+\.[^@\s]+",
    "idn-hostname": r"[^\s/:@]+",
    "regex": "[^]*",
}
# Their regexes allow too much, so the validator judges the string when it closes.
CHECKED = ("idn-email", "idn-hostname", "regex")
MAX_LENGTHS = {"hostname": 253, "email": 254}
