"""Writes today's layout of the named components to streamcp/state/layouts.

python -m tests.state.freeze ledger auto
"""

import json
import sys

from streamcp.state.migrations.frozen import FOLDER
from streamcp.state.schema import schema_of

RELEASED = 3
"""Layouts up to this version are in users' files, and never change."""

if __name__ == "__main__":
    for component in sys.argv[1:]:
        schema = schema_of(component)
        path = FOLDER / f"{component}.{schema.version}.json"
        if schema.version <= RELEASED and path.exists():
            sys.exit(f"{component}: version {schema.version} is released; raise it, and write a migration")
        path.write_text(json.dumps(schema.layout(), indent=2) + "\n")
