"""Our figures beside the papers': `python -m tests.benchmarks.papers` writes docs/papers.md."""
