"""The libraries, models and builds that tests and benchmarks compare with."""
