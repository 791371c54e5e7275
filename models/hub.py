"""Downloads from the Hugging Face hub: the only code that goes on the network."""

import errno
import logging
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import huggingface_hub
import huggingface_hub.constants
import tenacity
from huggingface_hub.errors import GatedRepoError, HfHubHTTPError
from tqdm import tqdm

from infer_cli.errors import ModelError
from infer_cli.support import cache
from infer_cli.support.text import printable

_TIMEOUT_SECONDS = 30
_REFUSALS = (401, 403, 404)


class HubError(ModelError):
    """The hub could not be reached, or did not give what was asked for."""

    def __init__(self, message: str, *, hint: str | None = None, is_refusal: bool = False) -> None:
        super().__init__(message, hint=hint)
        self.is_refusal = is_refusal  # Whether asking again later would get the same answer.


def _is_busy(error: BaseException) -> bool:
    status = error.response.status_code if isinstance(error, HfHubHTTPError) else 0
    return status in (408, 429) or status >= 500


_retry_if_busy = tenacity.retry(
    retry=tenacity.retry_if_exception(_is_busy),
    stop=tenacity.stop_after_attempt(4),
    wait=tenacity.wait_exponential(0.5),
    reraise=True,
)


def list_files(repo: str, revision: str | None) -> tuple[str, list[str]]:
    """Return a revision's commit and all its files."""
    model_info = _retry_if_busy(_client().model_info)
    try:
        info = model_info(repo, revision=revision, timeout=_TIMEOUT_SECONDS)
    except Exception as error:  # Its HTTP client's errors come through unwrapped.
        raise _download_error(repo, error) from error
    return str(info.sha), [file.rfilename for file in info.siblings or []]


def cached_files(repo: str, revision: str | None) -> tuple[str, list[str]] | None:
    """Return a revision's commit as a cache has it, and those of its files that are there."""
    for cache_dir in _cache_folders():
        stored, commit = cache_dir / f"models--{repo.replace('/', '--')}", revision or "main"
        with suppress(OSError):
            commit = (stored / "refs" / commit).read_text().strip()
        if os.path.isdir(folder := stored / "snapshots" / commit):
            files = (file for file in folder.rglob("*") if file.is_file())
            return commit, [file.relative_to(folder).as_posix() for file in files]
    return None


def find_cached(repo: str, commit: str, names: Sequence[str]) -> Path | None:
    """Return a folder that holds all these files already, if there is one."""
    for cache_dir in _cache_folders():
        hits = [huggingface_hub.try_to_load_from_cache(repo, n, cache_dir, commit) for n in names]
        if all(isinstance(path, str) for path in hits):
            return Path(str(hits[0])).parents[names[0].count("/")]
    return None


def download(repo: str, commit: str, names: Sequence[str]) -> Path:
    """Return a folder that holds these files, downloading those that it lacks."""
    fetch = _retry_if_busy(_client().hf_hub_download)
    for cache_dir in filter(_is_writable, _cache_folders()):
        try:
            paths = [
                fetch(repo, name, revision=commit, cache_dir=cache_dir, tqdm_class=_DownloadBar)
                for name in names
            ]
        except Exception as error:
            raise _download_error(repo, error) from error
        return Path(str(paths[0])).parents[names[0].count("/")]
    hint = "set INFER_CLI_CACHE to a writable folder"
    raise ModelError(f"there is nowhere to download {repo} to", hint=hint)


def _client() -> huggingface_hub.HfApi:
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    return huggingface_hub.HfApi(token=None if _has_token() else False)


def _has_token() -> bool:
    with suppress(OSError):  # A home that cannot be read holds none, and public models need none.
        return bool(huggingface_hub.get_token())
    return False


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
    # The client wraps some of the hub's answers in an error that blames the network.
    answer = error if isinstance(error, HfHubHTTPError) else error.__cause__
    if isinstance(answer, HfHubHTTPError):
        return _explain_answer(repo, answer)
    reason = str(error).strip().partition("\n")[0] or type(error).__name__
    if huggingface_hub.constants.HF_HUB_OFFLINE:
        reason = "HF_HUB_OFFLINE is set"
    hint = "check the network (and HF_HUB_OFFLINE), or name a local model with -m"
    return HubError(f"cannot download {repo}: {reason}", hint=hint)


def _explain_answer(repo: str, answer: HfHubHTTPError) -> HubError:
    status = answer.response.status_code
    reason = printable(" ".join((answer.server_message or "").split())[:500])
    said = f"HTTP {status}: {reason}" if reason else f"HTTP {status}"
    if status not in _REFUSALS:
        hint = "try again later, or name a local model with -m"
        return HubError(f"cannot download {repo}: the hub failed ({said})", hint=hint)
    if isinstance(answer, GatedRepoError):
        message = f"{repo} is gated ({said})"
        hint = f"ask for access at {huggingface_hub.constants.ENDPOINT}/{repo}"
        hint += ", as the owner of your token" if _has_token() else ", then set HF_TOKEN"
    else:
        message = f"the hub has no {repo} at that revision, or will not give it out ({said})"
        hint = "check the name; a private or gated model needs HF_TOKEN"
        if _has_token():
            hint = "check the name, and that your token is valid and may read this repository"
    return HubError(message, hint=hint, is_refusal=True)
