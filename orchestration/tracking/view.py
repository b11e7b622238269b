"""A saved view in MLflow whose list of runs shows accuracy and forgetting. By default MLflow shows no metric."""

import json
import time

from orchestration.tracking.backend import experiment_name, open_client
from orchestration.tracking.relocation import FOLDER_TAG

_KEY = "perennial"
_TAG = f"mlflow.sharedViewState.{_KEY}"
_VIEW = {
    "selectedColumns": [
        *(f"metrics.`{key}`" for key in ("test/final_accuracy", "test/forgetting", "validation/final_accuracy")),
        *(f"params.`{key}`" for key in ("method.name", "seed")),
        f"tags.`{FOLDER_TAG}`",
    ],
    # Ordered by `start_time`, trials are folded under their sweep, which has no metrics. By this synonym they are not.
    "orderByKey": "attributes.`created`",
}


def results_page(uri: str) -> str:
    """The view's address within MLflow's interface. It is saved first, unless the experiment has it."""
    try:
        client = open_client(uri)
        experiment = client.get_experiment_by_name(experiment_name())
        if _TAG not in experiment.tags:
            saved = {"name": "Accuracy and forgetting", "createdAt": int(time.time() * 1e3), "state": json.dumps(_VIEW)}
            client.set_experiment_tag(experiment.experiment_id, _TAG, json.dumps(saved))
    except Exception:  # without the experiment, MLflow's client or the right to write, the interface still opens
        return "#/experiments?workflowType=machine_learning"
    return f"#/experiments/{experiment.experiment_id}/runs?workflowType=machine_learning&viewStateShareKey={_KEY}"
