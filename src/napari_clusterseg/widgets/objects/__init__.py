"""The "Find and measure objects" dock."""
