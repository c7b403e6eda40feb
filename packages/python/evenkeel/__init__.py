"""Keeps LLM calls working when providers fail.

`start` runs a gateway for your SDK to call, and `ask` runs a prompt over every row of a data frame.
"""

from ._ask import ask
from ._binary import EvenkeelError
from ._gateway import Gateway, start

__all__ = ["EvenkeelError", "Gateway", "ask", "start"]
