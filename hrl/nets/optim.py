"""The optimizer lives in `hrl.learn.optim`."""

from hrl.learn.optim import Adam as Adam
