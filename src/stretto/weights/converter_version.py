"""Which converter wrote a file, so that the cache does not keep the work of an earlier one."""

KEY = "stretto.converter_version"
VERSION = 1  # raise it whenever a checkpoint or an adapter would convert to something else
