"""Short, stable names for settings and contents."""

import hashlib
import json


def fingerprint(*parts: object) -> str:
    text = json.dumps(parts, sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:16]
