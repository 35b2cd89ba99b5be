# rounds.csv is always written, so this adds nothing.
name: csv
