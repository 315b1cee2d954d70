"""The errors that pymc-ksd raises. Each message gives a cause and a remedy."""


class KSDError(ValueError):
    """The draws cannot be checked as they were given."""


class TraceMismatchError(KSDError):
    """The trace does not belong to this model or to its present data."""


class UnsupportedModelError(KSDError):
    """The method does not hold for this model, so exact draws would be rejected."""
