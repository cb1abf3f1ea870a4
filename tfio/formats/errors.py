"""The refusals of a file that may well be intact. No command reports them as damage."""

from tfio.core.errors import DataLossError, UnimplementedError


class UnsupportedFileError(DataLossError):
    """tfio does not read this file. That is no sign of damage."""


class UnknownFormatError(UnsupportedFileError):
    """The file is not in a format that tfio reads here."""


class LimitError(UnsupportedFileError):
    """The file is past one of tfio's limits."""


class MissingPackageError(UnimplementedError):
    """Reading it needs a package that is not installed. The message has the command."""
