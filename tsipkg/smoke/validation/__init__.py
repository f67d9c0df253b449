"""Running models on devices and bundles, judging each run, and reporting."""
