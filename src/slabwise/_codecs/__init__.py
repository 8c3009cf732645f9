"""The filters that the core decodes, and the libraries that it decodes them with."""
