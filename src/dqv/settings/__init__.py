"""Settings: what there are, how they are typed, and how all follow from the few given."""

from dqv.settings.origin import Origin, Settings
from dqv.settings.schema import Config

__all__ = ["Config", "Origin", "Settings"]
