"""Every registered method and classifier on a GPU: a simulated one by default, and a real one with `-m gpu`.

`GPU_TESTS_DEVICE` names another real device than `cuda`.
"""

import os

import pytest
import torch

from cl_core.classifiers.closed_form import CLASSIFIERS
from cl_core.methods import METHODS, find_method
from tests.cl_core.methods.cases import journey
from tests.digit_folders import NAMES, write_digits
from tests.gpu import checks, planted
from tests.gpu.checks import sites
from tests.gpu.machines import CheckFailed, Machine, Processes

REAL_DEVICE = os.environ.get("GPU_TESTS_DEVICE", "cuda")
SIMULATED = [
    pytest.mark.simulated_gpu,
    pytest.mark.skipif(torch.__version__ < "2.14", reason="the simulator needs PyTorch 2.14"),
]
REAL = [
    pytest.mark.gpu,
    pytest.mark.skipif("REAL_DEVICE == 'cuda' and not torch.cuda.is_available()", reason="needs a GPU"),
]
CUDA, MPS = (pytest.param(Machine(device), marks=SIMULATED, id=f"simulated-{device}") for device in ("cuda", "mps"))
THIS_GPU = pytest.param(Machine(REAL_DEVICE, simulated=False), marks=REAL, id=REAL_DEVICE)

CLASSIFIER_SETTINGS = {"gaussian": {"gaussian.follow_drift": True}, "ridge": {"ridge.width": 64}}
THREE_STEPS = {"train.epochs": 3}
"""The one in the middle does not log."""
TF32 = {"train.precision": "float32", "train.tf32": True}
BYTES_OF_A_BATCH = 6 * 3 * 32 * 32
VARIANTS = {
    "micro-batches": ("cpg", {"train.micro_batch_size": 4, "method.noise": True, "train.drop_patches": 0.4} | TF32),
    "batch-crop": ("vpt", {"images.batch_crop_from": 16, "train.evaluate_steps": 2}),
    "projected-gradient": ("cpg", {"method.project": "gradient"} | TF32),
    "orthogonality": ("coda-prompt", {"method.orthogonality": 0.1, "train.micro_batch_size": 4}),
    "sgd": ("finetune", {"train.precision": "auto", "train.optimizer": "sgd"}),
    "teacher": ("linear-probe", {"method.name": "examples.lora:LoRA"}),
}


def on(*machines):
    return pytest.mark.parametrize("machine", machines)


def soak(machine):
    return pytest.param(*machine.values, marks=[*machine.marks, pytest.mark.soak], id=machine.id)


every_method = pytest.mark.parametrize("method", list(map(journey, METHODS)))
every_classifier = pytest.mark.parametrize("classifier", CLASSIFIERS)


@pytest.fixture(scope="module")
def processes():
    yield (started := Processes())
    started.close()


@pytest.fixture(scope="module")
def new_images(tmp_path_factory):
    return write_digits(tmp_path_factory.mktemp("new"), NAMES[6:])


def checked(run, *arguments):
    """Fail with the error and the project's own lines, and not with the traceback of the process pool."""
    try:
        return run(*arguments)
    except CheckFailed as error:
        failure = str(error)
    pytest.fail(failure, pytrace=False)


def on_two_workers(processes, machine, method, changes):
    """What the first of them returns."""
    if machine == Machine("cuda", simulated=False) and torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    return checked(processes.as_two_workers, checks.train, machine, method, changes)[0]


def with_classifier(name):
    return {"classifier": name} | CLASSIFIER_SETTINGS.get(name, {})


def assert_steps_run_freely(events, steps, machine, method=None):
    batch = BYTES_OF_A_BATCH * (2 if method in ("er", "der") else 1)  # with its replayed images
    assert steps or machine.device == "cpu" or not any("step.py" in site for site in sites(events, "launch"))
    for step in steps:
        waits, uploads = sites(step, "wait"), sites(step, "uploaded bytes")
        assert not waits, f"A step waits for the GPU at {waits}. See docs/gpu.md."
        assert sum(uploads.values()) < batch + BYTES_OF_A_BATCH / 2, f"A step uploads more than its batch: {uploads}"
    rounded = sites(events, "tf32 product")
    assert not rounded, f"These lines need `backbone.full_precision`: {rounded}"


@every_method
@on(CUDA, soak(MPS), THIS_GPU)
def test_a_run_resumes_exports_learns_and_predicts(machine, method, processes, new_images):
    checked(processes.alone, checks.journey, machine, method, {}, new_images)


@every_classifier
@on(CUDA, MPS, THIS_GPU)
def test_a_classifier_resumes_exports_learns_and_predicts(machine, classifier, processes, new_images):
    changes = with_classifier(classifier) | {"train.precision": "float32"}
    checked(processes.alone, checks.journey, machine, "linear-probe", changes, new_images)


@every_method
@on(CUDA, THIS_GPU)
def test_two_workers_match_the_cpu_never_wait_and_keep_tf32_out_of_statistics(machine, method, processes):
    assert_steps_run_freely(*on_two_workers(processes, machine, method, THREE_STEPS | TF32), machine, method)


@every_classifier
@on(CUDA, THIS_GPU)
def test_a_classifier_on_two_workers_gives_the_cpus_results(machine, classifier, processes):
    on_two_workers(processes, machine, "linear-probe", with_classifier(classifier) | {"train.precision": "float64"})


@every_method
@on(soak(CUDA), THIS_GPU)
def test_a_step_never_waits_and_statistics_are_not_in_tf32(machine, method, processes):
    changes = THREE_STEPS | TF32 | ({} if find_method(method).features_grow else with_classifier("ridge"))
    assert_steps_run_freely(*checked(processes.alone, checks.train, machine, method, changes), machine, method)


@pytest.mark.parametrize("variant", VARIANTS)
@on(soak(CUDA), THIS_GPU)
def test_a_variant_matches_the_cpu_and_never_waits(machine, variant, processes):
    method, changes = VARIANTS[variant]
    assert_steps_run_freely(*checked(processes.alone, checks.train, machine, method, THREE_STEPS | changes), machine)


@on(CUDA, MPS)
def test_the_simulator_keeps_a_gpus_rules(machine, processes):
    checked(processes.alone, checks.rules, machine)


def with_fault(name):
    return "linear-probe", THREE_STEPS | {"method.name": f"{planted.__name__}:{name}"}


@on(CUDA)
def test_planted_faults_are_caught_and_their_lines_named(machine, processes):
    with pytest.raises(CheckFailed, match=r"(?s)on the same device.*planted.py.*torch.ones\("):
        processes.alone(checks.train, machine, *with_fault("CpuTensorInForward"))
    with pytest.raises(CheckFailed, match=r"(?s)worker 0.*GPU tensor was pickled.*planted.py"):
        processes.as_two_workers(checks.train, machine, *with_fault("GpuTensorForTheOtherWorkers"))
    with pytest.raises(CheckFailed, match=r"(?s)MPS has no float64.*planted.py"):
        processes.alone(checks.train, Machine("mps"), *with_fault("Float64OnTheDevice"))
    for fault, message in (("ReadsTheLoss", "A step waits"), ("StatisticsInTf32", "need `backbone.full_precision`")):
        with pytest.raises(AssertionError, match=f"(?s){message}.*planted.py"):
            assert_steps_run_freely(*processes.alone(checks.train, machine, *with_fault(fault)), machine)
