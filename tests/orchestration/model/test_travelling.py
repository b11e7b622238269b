"""A model with its backbone, as ONNX, and behind MLflow's server."""

import base64
import io
import json
import os
import re
import shutil
import signal
import socket
import sys
from importlib import import_module
from pathlib import Path
from unittest.mock import patch

import numpy as np
import onnxruntime
import pandas
import pytest
import requests
import timm
import torch
from PIL import Image
from safetensors.torch import save_file

import orchestration
from orchestration import InputError
from orchestration.tracking.backend import import_mlflow
from tests.commands import start, wait_until
from tests.orchestration.model.pictures import KNOWN, contents, write_pictures
from tests.released.make_fixtures import HERE


@pytest.fixture
def files():
    return sorted(Path(write_pictures("photos", KNOWN, 1)).rglob("*.png"))


def labels_of(rows):
    return [row["label"] for row in rows]


def encoded(content):
    return base64.b64encode(content).decode()


def timm_weights(folder):
    vit = timm.create_model("shallow_test_vit", img_size=32)
    save_file(vit.state_dict(), folder / "weights.safetensors")
    return {"backbone.weights": str(folder / "weights.safetensors")}


def timm_folder(folder):
    arguments = {"img_size": 32, "depth": 1}
    timm.models._hub.save_for_hf(timm.create_model("test_vit", **arguments), folder, model_args=arguments)
    return {"backbone.name": str(folder), "backbone.weights": "pretrained"}


def transformers_folder(folder):
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    (folder / "config.json").write_text(json.dumps({"model_type": "vit", "_name_or_path": str(folder), **sizes}))
    (folder / "preprocessor_config.json").write_text(json.dumps({"image_mean": 0.1, "image_std": 0.2}))
    return {"backbone.name": str(folder)}


@pytest.mark.parametrize("backbone", [timm_weights, timm_folder, transformers_folder])
def test_a_standalone_model_predicts_and_learns_after_its_backbone_is_gone(backbone, trained, files, tmp_path):
    (source := tmp_path / "source").mkdir()
    model = trained("nearest-mean", **backbone(source))
    expected = orchestration.predict(model, files, top_k=4)
    orchestration.export(model, "alone", standalone=True, with_learning=True)
    shutil.rmtree(source)
    assert orchestration.predict(model, files, top_k=4) == expected  # a plain export takes a local backbone along
    for content in (contents(model) | contents("alone")).values():
        assert bytes(tmp_path.parent) not in content
    assert orchestration.predict(Path("alone").rename("moved"), files, top_k=4) == expected

    orchestration.learn("moved", write_pictures("new", ["teal"], 3), out="later")
    shutil.rmtree("moved")
    assert labels_of(orchestration.predict("later", "new")) == ["teal"] * 3
    (file := min(Path("later/backbone").iterdir())).unlink()
    with pytest.raises(InputError, match=f"{file} is missing"):
        orchestration.load("later")


@pytest.mark.parametrize("method", ["graft", "cpg"])
def test_onnx_runtime_gives_our_answers_from_the_files_own_labels_and_preprocessing(method, trained, files):
    orchestration.remove_classes(trained(method), "green", out="less")
    session = onnxruntime.InferenceSession(orchestration.export("less", "out", onnx=True) / "model.onnx")
    stated = {key: json.loads(text) for key, text in session.get_modelmeta().custom_metadata_map.items()}
    steps = stated["preprocessing"]
    pixels = np.stack([Image.open(file).resize((steps["size"],) * 2) for file in files])
    images = ((pixels / 255 - steps["mean"]) / steps["std"]).transpose(0, 3, 1, 2).astype(np.float32)

    expected = orchestration.predict("out", files, reject=0.05)
    for count in (1, 4):
        probabilities, novelty = session.run(None, {"images": images[:count]})
        assert probabilities.max(1) == pytest.approx([row["probability"] for row in expected[:count]], abs=1e-3)
        assert novelty == pytest.approx([row["novelty"] for row in expected[:count]], abs=1e-4)
    assert [stated["labels"][label] for label in probabilities.argmax(1)] == labels_of(
        orchestration.predict("out", files)
    )
    assert list(novelty > stated["novelty_thresholds"]["0.05"]) == [row["label"] is None for row in expected]
    for folder in (torch.__path__[0], Path(orchestration.__file__).parents[1], Path.cwd().parent):
        assert os.fsencode(folder) not in b"".join(contents("out").values())
    assert not Path("out/learning.safetensors").exists()


def test_mlflow_sees_a_signature_and_requirements_and_python_may_still_pass_anything(trained, files):
    mlflow, folder = import_mlflow(), trained()
    model = mlflow.pyfunc.load_model(folder)
    assert model.metadata.get_input_schema().input_dict()["image"].type == mlflow.types.DataType.binary
    assert f"timm=={timm.__version__}" in Path(mlflow.pyfunc.get_model_dependencies(folder)).read_text().split()
    frame = pandas.DataFrame({"path": map(str, files)})
    for images in (files, list(frame["path"]), frame, [np.array(Image.open(file)) for file in files]):
        assert list(model.predict(images)["label"]) == KNOWN


@pytest.fixture
def server():
    """MLflow's scoring server, without a socket. Its `init` changes the environment."""
    import_mlflow()
    with patch.dict(os.environ):
        yield import_module("mlflow.pyfunc.scoring_server")


@pytest.mark.parametrize("stored", [None, "stored/model", "stored-5714abd/models/0"])
def test_python_may_name_a_path_but_no_form_of_request_opens_one(stored, server, trained, files):
    mlflow = import_mlflow()
    model = mlflow.pyfunc.load_model(HERE / stored if stored else trained())

    def forms(text):
        frame = pandas.DataFrame({"image": [text]})
        for body in [
            {"inputs": [text]},
            {"inputs": {"image": [text]}},
            {"instances": [{"image": text}]},
            {"dataframe_records": [{"image": text}]},
            {"dataframe_split": {"columns": ["path"], "data": [[text]]}},
        ]:
            yield json.dumps(body), "application/json"
        yield frame.to_csv(index=False), "text/csv"
        yield frame.to_parquet(), "application/vnd.apache.parquet"

    expected = list(model.predict([str(files[2])])["label"])
    server.init(model)
    for request in forms(encoded(files[2].read_bytes())):
        reply = server.invocations(*request, model, model.metadata.get_input_schema())
        assert labels_of(json.loads(reply.response)["predictions"]) == expected
    for request in [*forms(str(files[2].resolve())), *forms(encoded(bytes(files[2].resolve())))]:
        with pytest.raises(mlflow.MlflowException, match=r"not base64|not an image|binary|Failed to convert|dtype"):
            server.invocations(*request, model, model.metadata.get_input_schema())


def test_a_served_model_takes_top_k_and_does_not_echo_a_bad_request(server, trained, files):
    mlflow = import_mlflow()
    server.init(model := mlflow.pyfunc.load_model(folder := trained()))

    def post(body):
        return server.invocations(json.dumps(body), "application/json", model, model.metadata.get_input_schema())

    reply = post({"inputs": [encoded(files[0].read_bytes())], "params": {"top_k": 3}})
    expected = orchestration.predict(folder, files[0], top_k=3)
    assert labels_of(json.loads(reply.response)["predictions"]) == labels_of(expected)
    for secret in ("secret!", encoded(b"secret")):
        for body in [
            {"inputs": [secret]},
            {"inputs": {"image": [secret]}},
            {"inputs": [[secret, 1]]},
            {"instances": [{"image": secret}]},
            {"instances": [{"other": secret}]},
            {"dataframe_records": [{"image": secret}]},
            {"dataframe_split": {"columns": ["image"], "data": [[secret]]}},
            {"dataframe_split": [secret]},
            {"other": secret},
            [secret],
        ]:
            with pytest.raises(mlflow.MlflowException) as refusal:
                post(body)
            assert refusal.value.get_http_status_code() == 400
            assert not re.search(f"secret|{secret}", refusal.value.serialize_as_json())


@pytest.mark.slow
def test_a_real_server_answers_images_refuses_a_path_and_outlives_bad_ones(trained, files):
    model = trained(**{"backbone.name": "test_vit"})
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    Image.new("1", (10_000, 10_000)).save(huge := io.BytesIO(), "PNG")
    stranger = Path(write_pictures("strange", ["purple"], 1), "purple/0.png")
    words = f"models serve -m {model} --env-manager local --host 127.0.0.1 --port {port}".split()
    path = {"PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin", "MLFLOW_DISABLE_TELEMETRY": "true"}
    server = start(*words, program=[sys.executable, "-m", "mlflow"], env=path)
    client = requests.Session()
    client.trust_env = False

    def is_up():
        with socket.socket() as connection:
            return connection.connect_ex(("127.0.0.1", port)) == 0

    def post(**request):
        return client.post(f"http://127.0.0.1:{port}/invocations", timeout=120, **request)

    try:
        wait_until(is_up, server)
        for request, message in [
            ({"data": f"image\n{files[0].resolve()}\n", "headers": {"Content-Type": "text/csv"}}, "opens no path"),
            ({"json": {"inputs": [str(files[0].resolve())]}}, "opens no path"),
            ({"json": {"inputs": [encoded(files[0].read_bytes()), encoded(b"text")]}}, "Image 2 cannot be read"),
            ({"json": {"inputs": [encoded(huge.getvalue())]}}, "more than the limit"),
            ({"data": '{"inputs": ["secret', "headers": {"Content-Type": "application/json"}}, "valid JSON"),
        ]:
            reply = post(**request)
            assert (reply.status_code, message in reply.json()["message"]) == (400, True), reply.text
            assert len(reply.text) < 400 and "secret" not in reply.text
        images = [{"image": encoded(file.read_bytes())} for file in [*files, stranger]]
        assert labels_of(post(json={"dataframe_records": images[:4]}).json()["predictions"]) == KNOWN
        reply = post(json={"dataframe_records": images, "params": {"reject": 0.05}})
        assert labels_of(reply.json()["predictions"]) == labels_of(
            orchestration.predict(model, [*files, stranger], reject=0.05)
        )
        assert reply.json()["predictions"][-1]["label"] is None
    finally:
        os.killpg(server.pid, signal.SIGKILL)
        server.communicate()
