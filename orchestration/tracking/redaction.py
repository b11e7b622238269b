"""Removes credentials from URIs, and from error messages that may repeat them."""

import os
import re
from urllib.parse import quote, unquote

HIDDEN = "***"
_SECRET_VARIABLE = re.compile(r"(MLFLOW|DATABRICKS|AWS|AZURE)_.*(PASSWORD|TOKEN|SECRET|KEY|CONNECTION_STRING)")
# A password may hold any character unescaped, so the user part runs to the last @.
_URI = re.compile(r"(?P<scheme>[\w+.-]+://)?(?:(?P<user>.*)@)?(?P<place>[^?]*)(?:\?(?P<query>.*))?", re.DOTALL)


def redact_uri(uri: str) -> str:
    """Return a URI without its user, password and query."""
    parts = _parts(uri)
    if parts is None:
        return uri
    if "?" in (parts["user"] or ""):  # the @ may be the query's, so what follows it may be secret too
        return f"{parts['scheme'] or ''}{HIDDEN}"
    return f"{parts['scheme'] or ''}{f'{HIDDEN}@' if parts['user'] else ''}{parts['place']}"


def redact(message: str, uri: str) -> str:
    """Hide the credentials of `uri` and of the environment, and those of any other URI in the message."""
    message = message.replace(uri, redact_uri(uri))
    for secret in sorted(_secrets(uri), key=len, reverse=True):
        whole_word = r"(?<![^\W_]){}(?![^\W_])" if len(secret) < 8 else "{}"
        message = re.sub(whole_word.format(re.escape(secret)), HIDDEN, message)
    message = re.sub(r"://[^/\s]\S*@", f"://{HIDDEN}@", message)
    message = re.sub(r"\b(Basic|Bearer) [\w+/=.~-]{8,}", rf"\1 {HIDDEN}", message)
    return re.sub(r"\?[\w.%-]+=[^\s'\"]*", "", message)  # such as the signature of an upload's URL


def _parts(uri: str) -> re.Match[str] | None:
    return None if uri.startswith(("/", ".", "file:", "sqlite:")) else _URI.fullmatch(uri)


def _secrets(uri: str) -> set[str]:
    found = {value for name, value in os.environ.items() if _SECRET_VARIABLE.fullmatch(name)}
    if parts := _parts(uri):
        password = (parts["user"] or "").split(":", 1)[-1]  # a user without a password may be a token
        values = [password, *re.findall(r"=([^&]+)", uri.partition("?")[2])]
        # A parser that trips over an unescaped character quotes a piece of the password as the host or port.
        found |= {piece for value in values for piece in (value, *re.split(r"[:/@?#\[\]\s]", value))}
    return {form for secret in found for form in (secret, secret.lower(), unquote(secret), quote(secret)) if form}
