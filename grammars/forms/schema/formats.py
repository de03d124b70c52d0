"""String formats, as regexes that allow only what jsonschema-rs and Python both accept."""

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
_IRI_CHARACTERS = r"\u00a0-\ud7ff"
_VARIABLE = r"\w+(\.\w+)*(:[1-9]\d{0,3}|\*)?"
_EXPANSION = rf"\{{[+#./;?&]?{_VARIABLE}(,{_VARIABLE})*\}}"


def _ipv6() -> str:
    """An address has eight groups, or fewer around a `::`. The last two may be written as IPv4."""

    def groups(min_count: int, max_count: int) -> str:
        return f"({_GROUP}:){{{min_count},{max_count}}}"

    spellings = [groups(7, 7) + _GROUP, groups(6, 6) + _IPV4]
    for before in range(8):  # how many groups come before the `::`
        head = ":"
        if before:
            head = groups(before, before)
        tails = []
        if before < 7:
            tails.append(groups(0, 6 - before) + _GROUP)
        if before < 6:
            tails.append(groups(0, 5 - before) + _IPV4)
        spellings.append(f"{head}:({'|'.join(tails)})?")
    return "|".join(spellings)


def _uri(extra_characters: str, allows_relative: bool) -> str:
    def run(delimiters: str) -> str:
        return rf"([a-zA-Z0-9._~!$&'()*+,;={extra_characters}{delimiters}-]|%{_HEX}{_HEX})*"

    authority = rf"//({run(':')}@)?{run('')}(:\d*)?(/{run(':@/')})?"
    tail = rf"(\?{run(':@/?')})?(#{run(':@/?')})?"
    absolute = rf"[a-zA-Z][a-zA-Z0-9+.-]*:({authority}|(?!//){run(':@/')}){tail}"
    if not allows_relative:
        return absolute
    return rf"{absolute}|({authority}|(?!//){run('@')}(/{run(':@/')})?){tail}"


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
    "uri": _uri("", allows_relative=False),
    "uri-reference": _uri("", allows_relative=True),
    "iri": _uri(_IRI_CHARACTERS, allows_relative=False),
    "iri-reference": _uri(_IRI_CHARACTERS, allows_relative=True),
    "uri-template": rf"([!#$&(-;=?-\[\]_a-z~]|%{_HEX}{_HEX}|{_EXPANSION})*",
    "json-pointer": _POINTER,
    "relative-json-pointer": rf"(0|[1-9]\d*)(#|{_POINTER})",
    "idn-email": r"[^@\s]+@[^@\s]+\.[^@\s]+",
    "idn-hostname": r"[^\s/:@]+",
    "regex": "[^]*",
}
# Their regexes allow too much, so the validator judges the string when it closes.
CHECKED = ("idn-email", "idn-hostname", "regex")
MAX_LENGTHS = {"hostname": 253, "email": 254}
