"""Downloads from the Hugging Face hub: the only code that goes on the network."""

import errno
import logging
import os
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import huggingface_hub
import huggingface_hub.constants
from tqdm import tqdm

from infer_cli.errors import ModelError
from infer_cli.support import cache
from infer_cli.support.notes import note

_TIMEOUT_SECONDS = 30


def list_files(repo: str, revision: str | None) -> tuple[str, list[str]]:
    """Return a revision's commit and its files. Offline, return what has been downloaded."""
    try:
        info = _client().model_info(repo, revision=revision, timeout=_TIMEOUT_SECONDS)
    except Exception as error:  # Its HTTP client's errors come through unwrapped.
        for cache_dir in _cache_folders():
            path = huggingface_hub.try_to_load_from_cache(repo, "config.json", cache_dir, revision)
            if isinstance(path, str):
                folder = Path(path).parent
                files = (file for file in folder.rglob("*") if file.is_file())
                return folder.name, [file.relative_to(folder).as_posix() for file in files]
        raise _download_error(repo, error) from error
    return str(info.sha), [file.rfilename for file in info.siblings or []]


def download(repo: str, commit: str, names: list[str]) -> Path:
    """Return a folder that holds these files, downloading those that are missing."""
    folders = _cache_folders()
    depth = names[0].count("/")
    for cache_dir in folders:
        hits = [huggingface_hub.try_to_load_from_cache(repo, n, cache_dir, commit) for n in names]
        if all(isinstance(path, str) for path in hits):
            return Path(str(hits[0])).parents[depth]
    note(f"downloading {repo}")
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    fetch = partial(_client().hf_hub_download, repo, revision=commit, tqdm_class=_DownloadBar)
    for cache_dir in filter(_is_writable, folders):
        try:
            paths = [str(fetch(name, cache_dir=cache_dir)) for name in names]
        except Exception as error:
            raise _download_error(repo, error) from error
        return Path(paths[0]).parents[depth]
    hint = "set INFER_CLI_CACHE to a writable folder"
    raise ModelError(f"there is nowhere to download {repo} to", hint=hint)


def _client() -> huggingface_hub.HfApi:
    try:
        huggingface_hub.get_token()
    except OSError:  # A home that cannot be read holds no token, and public models need none.
        return huggingface_hub.HfApi(token=False)
    return huggingface_hub.HfApi()


class _DownloadBar(tqdm):  # type: ignore[type-arg]
    """A progress bar for a terminal, and for files large enough to need one."""

    def __init__(self, *args: Any, **settings: Any) -> None:
        settings.pop("name", None)
        settings["disable"] = not sys.stderr.isatty() or (settings.get("total") or 0) < 1 << 20
        super().__init__(*args, **settings)


def _cache_folders() -> list[Path]:
    """Return the hub's shared cache, then infer-cli's own. INFER_CLI_CACHE goes before both."""
    folders = [root / "hub" for root in cache.roots()]
    shared = Path(huggingface_hub.constants.HF_HUB_CACHE)
    folders.insert(1 if os.environ.get("INFER_CLI_CACHE") else 0, shared)
    return folders


def _is_writable(folder: Path) -> bool:
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    return os.access(folder, os.W_OK)


def _download_error(repo: str, error: Exception) -> ModelError:
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EACCES, errno.EROFS):
        hint = "set INFER_CLI_CACHE to another folder"
        return ModelError(f"cannot save {repo}: {error.strerror}", hint=hint)
    status = getattr(getattr(error, "response", None), "status_code", None)
    if status in (401, 403, 404):
        message = f"the hub has no {repo} at that revision, or will not give it out (HTTP {status})"
        return ModelError(message, hint="check the name; a private or gated model needs HF_TOKEN")
    reason = str(error).strip().partition("\n")[0] or type(error).__name__
    hint = "check the network (and HF_HUB_OFFLINE), or name a local model with -m"
    return ModelError(f"cannot download {repo}: {reason}", hint=hint)
