"""What surrounds every call into a filesystem. `calls` is the way in, and open files
go through `readable` and `writable`.

From the outside in: `retry` until the `deadline`, one of the bucket's `slots` under its `limit`,
and then `stall` and `hedge`. A cooperative plugin checks those two itself, through a `Transfer`.
Any other runs on a `worker`, while its caller checks them. A `bucket` owns what they learn.
"""
