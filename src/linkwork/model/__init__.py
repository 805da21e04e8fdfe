"""Plain data: definitions, attempts, records and documents. No I/O."""
