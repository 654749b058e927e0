"""What every other package stands on: errors, settings, files, threads and devices."""
