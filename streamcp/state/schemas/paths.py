"""One flat node of tables, which `Archive.read` checks."""

from streamcp.paths import layout
from streamcp.state.schema import Schema

SCHEMA = Schema(3, constants={name: value for name, value in vars(layout).items() if name.isupper()})
