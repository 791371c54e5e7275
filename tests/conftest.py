import os

import pytest
from hypothesis import HealthCheck, settings

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ.update(RAY_worker_niceness="0")  # Or the other tests starve the workers.
pytest.register_assert_rewrite("common", "decode_support", "opencl_support", "torch_support")

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _own_settings(tmp_path_factory):
    """No test sees the user's settings or cache. Hub downloads stay in the hub's usual cache."""
    with pytest.MonkeyPatch.context() as patch:
        for name in ("MODEL", "DEVICE", "THREADS"):
            patch.delenv(f"INFER_CLI_{name}", raising=False)
        patch.setenv("XDG_RUNTIME_DIR", str(tmp_path_factory.mktemp("run")))  # Nor their service.
        patch.delenv("INFER_CLI_CACHE", raising=False)
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("HF_HOME", os.environ.get("HF_HOME", _usual_hub_home()))
        yield


_XDG_CACHE_HOME = os.environ.get("XDG_CACHE_HOME", "~/.cache")


def _usual_hub_home():
    return os.path.join(os.path.expanduser(_XDG_CACHE_HOME), "huggingface")


@pytest.fixture
def cache_folder(tmp_path, monkeypatch):
    """An empty cache, for a test that watches it."""
    monkeypatch.setenv("INFER_CLI_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def here(tmp_path, monkeypatch):
    """Work in an empty folder, so that paths are short and relative."""
    (folder := tmp_path / "here").mkdir()
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def color_default(tmp_path, monkeypatch, here):
    """Work in an empty folder, with the colour model as the default."""
    from common import named_color_model

    monkeypatch.setenv("INFER_CLI_MODEL", str(named_color_model(tmp_path)))


@pytest.fixture
def hub(tmp_path, monkeypatch, cache_folder):
    """A hub on loopback with one repository, org/repo, and nothing downloaded from it."""
    import local_hub

    with local_hub.serving(tmp_path / "hub", monkeypatch) as server:
        yield server


@pytest.fixture
def without_export(monkeypatch):
    """To this process, the libraries of the extra `export` seem not to be installed."""
    from infer_cli.models.exporting import launching

    monkeypatch.setattr(launching, "find_spec", lambda name: None)


@pytest.fixture
def export_in_process(monkeypatch):
    """Do the export subprocess's tasks here, which saves importing PyTorch for each of them."""
    import torch_support

    from infer_cli.models.exporting import launching

    torch_support.import_libraries()
    monkeypatch.setattr(launching, "_run", torch_support.run_in_process)


@pytest.fixture(params=["stand-in", pytest.param("card", marks=pytest.mark.gpu)])
def gpu(request, monkeypatch):
    """The cuda device: a stand-in, and then a real card if there is one."""
    if request.param == "stand-in":
        import no_card

        no_card.install(monkeypatch)
    return request.param


def pytest_runtest_setup(item):
    from infer_cli.devices import nvidia

    if item.get_closest_marker("gpu") and not nvidia.usable_cards():
        pytest.skip("there is no NVIDIA card")
