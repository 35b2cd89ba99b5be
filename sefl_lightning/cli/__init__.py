"""The commands. Each imports nothing slow until its arguments are known to be good."""
