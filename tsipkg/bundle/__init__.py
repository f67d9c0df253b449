"""From a finished build to an audited, reproducible archive; and reading archives back."""
