"""The string formats that can be enforced, as RE2 patterns over the whole value."""

_HEX = "[0-9a-fA-F]"
_LETTER = r"[A-Za-z0-9\x{a1}-\x{1fff}\x{3001}-\x{d7ff}]"  # \pL would make a very large automaton
_LABEL = f"{_LETTER}+(?:-+{_LETTER}+)*"
_ASCII_LABEL = "[A-Za-z0-9](?:[A-Za-z0-9-]{0,61}[A-Za-z0-9])?"
_ATOM = r"[^\x00-\x20\x7f\xa0()<>\[\]:;@\\,.\x22]+"
_OCTET = "(?:25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])"
_IPV4 = rf"{_OCTET}(?:\.{_OCTET}){{3}}"
_URI_TEXT = rf"(?:[A-Za-z0-9._~:/?#\[\]@!$&'()*+,;=-]|%{_HEX}{{2}})*"
_URI = f"[A-Za-z][A-Za-z0-9+.-]*:{_URI_TEXT}"
_LEAP_YEAR = "(?:[0-9]{2}(?:0[48]|[2468][048]|[13579][26])|(?:[02468][048]|[13579][26])00)"
_DATE = (
    "(?:[0-9]{4}-(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1[0-9]|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)"
    f"|(?:0[13578]|1[02])-31)|{_LEAP_YEAR}-02-29)"
)
_HOUR_MINUTE = "(?:[01][0-9]|2[0-3]):[0-5][0-9]"
_TIME = rf"{_HOUR_MINUTE}:(?:[0-5][0-9]|60)(?:\.[0-9]+)?(?:[Zz]|[+-]{_HOUR_MINUTE})?"
_CLOCK_SPAN = "T(?:#H(?:#M)?(?:#S)?|#M(?:#S)?|#S)"
_DURATION = (f"P(?:(?:#Y(?:#M)?(?:#D)?|#M(?:#D)?|#D)(?:{_CLOCK_SPAN})?|{_CLOCK_SPAN}|#W)").replace(
    "#", r"[0-9]+(?:\.[0-9]+)?"
)


def _ipv6() -> str:
    """Eight groups, or fewer around one `::`. An IPv4 address can stand for the last two."""
    group = f"{_HEX}{{1,4}}"
    last_two = f"(?:{group}:{group}|{_IPV4})"
    endings = [f"(?:{group}:){{{count}}}{last_two}" for count in range(5, -1, -1)] + [group, ""]
    beginnings = ["", *(f"(?:(?:{group}:){{0,{count}}}{group})?" for count in range(7))]
    shortened = (f"{left}::{right}" for left, right in zip(beginnings, endings, strict=True))
    return "|".join([f"(?:{group}:){{6}}{last_two}", *shortened])


FORMATS = {
    "uuid": "-".join(f"{_HEX}{{{digits}}}" for digits in (8, 4, 4, 4, 12)),
    "email": rf'(?:{_ATOM}(?:\.{_ATOM})*|"[^"\r\n]*")@{_LABEL}(?:\.{_LABEL})*',
    "hostname": rf"{_ASCII_LABEL}(?:\.{_ASCII_LABEL})*\.?",
    "ipv4": _IPV4,
    "ipv6": _ipv6(),
    "uri": _URI,
    "url": _URI,
    "uri-reference": _URI_TEXT,
    "byte": "(?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?",
    "date": _DATE,
    "time": _TIME,
    "date-time": f"{_DATE}[Tt ]{_TIME}",
    "duration": _DURATION,
}
ANY_TEXT = frozenset({"password", "binary"})  # formats that every string has
