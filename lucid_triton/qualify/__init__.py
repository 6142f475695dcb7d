"""Tests, times and tunes a card within a time budget, and keeps what it finds in one archive."""
