"""Every speed and memory figure of docs/performance.md. Each section's module has `table`."""
