"""Clusters that `ray up` starts.

On the user's machine: `hosts` (for `ray up`), `file`, `bundle` and `remote`. On the nodes: `start`, `head` and `job`.
`messages` is what passes between them.
"""

from pathlib import Path

MLFLOW_PORT = 5050
MLFLOW_ADDRESS = f"http://127.0.0.1:{MLFLOW_PORT}"
DASHBOARD_PORT = 8265
NODE_COMMAND = "perennial/node"
"""Relative to a node's home. `clusters/install.sh` writes it."""
UPLOADS = "perennial/uploads"
"""Each uploaded folder lies here under its whole path, so that two of one name stay apart."""
NAMED_DATA = "perennial/data"
"""Folders by their name alone: a cloud's `file_mounts`, and a link to the first upload of each name."""
RESULTS_FOLDER = Path("cluster-results")
"""On the user's machine: where tables and plots are copied to."""


def node_folder() -> Path:
    return Path.home() / "perennial"
