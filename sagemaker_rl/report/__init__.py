"""Private. One HTML page about any number of runs. docs/report.md describes it."""
