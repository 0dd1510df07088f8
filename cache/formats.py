"""The version of what the work folder stores, and the refusal of a newer one."""

from pathlib import Path

from brdro_pipe.configs.errors import UserError

FORMAT_VERSION = 1


def check_format(version: int, path: Path) -> None:
    if version > FORMAT_VERSION:
        raise UserError(
            f"{path} has format version {version}, and this brdro-pipe reads up to {FORMAT_VERSION}.",
            "Upgrade brdro-pipe, or choose another --workdir.",
        )


def library_versions() -> dict[str, str]:
    from importlib.metadata import version

    return {name: version(name) for name in ["brdro-pipe", "torch", "numpy", "h5py", "timm", "transformers"]}
