"""The study of false alarms, power and effect sizes. Run `python -m benchmarks.study --help`."""
