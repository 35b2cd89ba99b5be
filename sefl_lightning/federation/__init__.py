"""The orchestration callback and the contract that methods fill in."""
