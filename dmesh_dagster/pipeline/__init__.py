"""Build, validate and publish one product, and measure its SLAs."""
