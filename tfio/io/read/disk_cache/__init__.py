"""The cache on disk that all of a user's processes share. docs/disk-cache.md is the guide.

A block is `FOLDER/tfio-UID/v1/KEY-PART-BYTES/BLOCK`: 8 MiB and its checksums. Eight make an entry,
the unit of eviction. One process fetches each block, and the others wait, at most `stall_timeout`.
"""
