//! Knows which ids a database lacks, from a Bloom filter that a publisher keeps true.
