import pytest
import torch
import yaml

from castwell.models.errors import StartError
from castwell.models.loading.hardware import pick_device, usable_cores
from tests.support import ROOT


def test_a_container_quota_limits_the_threads(tmp_path):
    (tmp_path / "cpu.max").write_text("max 100000\n")
    assert usable_cores(tmp_path) == usable_cores(tmp_path / "nowhere")
    (tmp_path / "cpu.max").write_text("150000 100000\n")
    assert usable_cores(tmp_path) == 1


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a torch that can use no card")
def test_a_card_that_torch_cannot_use_is_never_passed_over_in_silence(
    tmp_path, caplog, monkeypatch
):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert pick_device("auto", tmp_path).type == "cpu"
    assert not caplog.text

    (tmp_path / "nvidia0").touch()
    assert pick_device("auto", tmp_path).type == "cpu"
    assert "has an NVIDIA card: device 'cuda' is not available" in caplog.text
    with pytest.raises(StartError, match="device 'cuda' is not available"):
        pick_device("cuda", tmp_path)


def test_the_files_for_gpus_ask_for_cuda_and_need_no_spare_card():
    def read(name):
        return next(yaml.safe_load_all((ROOT / "docker" / name).read_text()))

    compose = read("compose.cuda.yaml")["services"]["castwell"]
    assert compose["environment"]["CASTWELL_DEVICE"] == "cuda"
    ray = read("ray-serve.yaml")["applications"][0]
    assert ray["runtime_env"]["env_vars"]["CASTWELL_DEVICE"] == "cuda"
    deployment = read("kubernetes.yaml")["spec"]
    container = deployment["template"]["spec"]["containers"][0]
    assert {"name": "CASTWELL_DEVICE", "value": "cuda"} in container["env"]
    assert deployment["strategy"]["rollingUpdate"]["maxSurge"] == 0
