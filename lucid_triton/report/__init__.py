"""Performance reports: `measure` fills the records, `render` draws them, and `compare` holds two against each other."""
