"""Keeps LLM calls working when providers fail.

`start` runs a gateway for your SDK to call, `ask` runs a prompt over every row of a table, and `embed` gives each
row a vector.
"""

from ._ask import ask, embed
from ._binary import EvenkeelError
from ._gateway import Gateway, start

__all__ = ["EvenkeelError", "Gateway", "ask", "embed", "start"]
