"""What every layer uses: arrays, threads, compilation, linear algebra, tests and saved state."""
