"""Table files and saved archives."""
