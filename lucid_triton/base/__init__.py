"""What every other package may use: settings, files, dtypes and units."""
