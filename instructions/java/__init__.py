"""What DML has from Java: the lambdas of `map`, interpreted, and its formats and hashes."""
