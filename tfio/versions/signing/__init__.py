"""Model signatures in OpenSSF's format, and the `verified://` scheme that checks them."""
