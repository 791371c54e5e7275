"""URLs, and the names that they go by. A name holds no password, token or signature."""

import re

_SCHEME = r"(?i)(?:https?|s3)://"
# The parameters that grant access, and those that change each time a URL is signed again.
_SECRET = (
    r"(?i).*(?:token|secret|signature|passw|credential|hmac|jwt|session|api.?key|access.?(?:key|id)"
    r").*|x-(?:amz|goog|oss|obs|bce)-.*|q-.*|response-.*|auth(?:ori[sz]ation|.?key)?|sig|sign|key|pwd|"
    r"pass|code|hash|md5|exp|expires?|policy|key-pair-id|x-id"
)
_BESIDE_AZURES_SIG = r"s[a-z]{1,4}|rsc[a-z]"


def is_url(name: str) -> bool:
    return "://" in name and bool(re.match(_SCHEME, name))


def is_s3(url: str) -> bool:
    return url[:5].lower() == "s3://"


def split_query(url: str) -> tuple[str, str]:
    """Return what comes before any `?`, and the rest. In S3, that is a character like any other."""
    if is_s3(url):
        return url, ""
    path, mark, query = url.partition("#")[0].partition("?")
    return path, mark + query


def public_name(name: str) -> str:
    """Return the name for records and messages. Anything but a URL stays as it is."""
    if not is_url(name):
        return name
    if is_s3(name):
        return re.sub(r"(?<=://)[^/@]*:[^@]*@", "", name, count=1)
    path, query = split_query(name)
    pairs = [pair.partition("=") for pair in query[1:].split("&") if pair]
    is_azures = any(key == "sig" for key, _, _ in pairs)
    secret = f"{_SECRET}|{_BESIDE_AZURES_SIG}" if is_azures else _SECRET
    kept = "&".join("".join(pair) for pair in pairs if not _is_secret(secret, pair[0], pair[2]))
    return re.sub(r"(?<=://)[^/]*@", "", path, count=1) + (f"?{kept}" if kept else "")


def as_path(url: str) -> str:
    """Return the host and path of a URL's name, from which keys are made."""
    return public_name(url).partition("://")[2]


def joined(name: str, inner: str) -> str:
    """Name something inside a folder or an archive, which may be remote."""
    if not is_url(name) or is_s3(name):
        return f"{name.rstrip('/')}/{inner}"
    path, query = split_query(name)
    return f"{path.rstrip('/')}/{inner.replace('?', '%3F').replace('#', '%23')}{query}"


def _is_secret(pattern: str, key: str, value: str) -> bool:
    names_a_file = key.lower() == "key" and re.search(r"\.[A-Za-z]{3,4}\Z", value)
    return bool(re.fullmatch(pattern, key)) and not names_a_file
