"""Programs and published functions that must run unchanged."""
