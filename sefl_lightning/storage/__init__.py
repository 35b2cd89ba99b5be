"""Files on disk: written whole, mapped, read as tables, or cached."""
