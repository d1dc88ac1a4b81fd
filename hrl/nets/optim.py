"""The optimizer lives in `hrl.core.optim`."""

from hrl.core.optim import Adam as Adam
