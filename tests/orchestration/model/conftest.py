import shutil
import sys
from contextlib import chdir

import pytest

import orchestration
from tests.orchestration.model.pictures import KNOWN, settings_for, write_pictures


@pytest.fixture(scope="session")
def trained(tmp_path_factory, _with_a_scratch_cache):
    """Copies a model of the `KNOWN` classes into the working folder. Each kind is trained once."""
    made = {}

    def model(method="graft", **changes):
        if (key := repr((method, changes))) not in made:
            with chdir(folder := tmp_path_factory.mktemp("trained")), pytest.MonkeyPatch.context() as patch:
                patch.setitem(sys.modules, "mlflow", None)
                settings = settings_for(method) | {"data.source": write_pictures("photos", KNOWN, 8, 2)} | changes
                orchestration.run(f"{method}/custom", settings, name="run", no_ray=True)
                made[key] = folder / orchestration.export("run", "model")
        return shutil.copytree(made[key], f"{method}-{list(made).index(key)}")

    return model
