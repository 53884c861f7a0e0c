"""The benchmarks behind docs/performance.md. `command` is the entry, and `tables` lists what is measured."""
