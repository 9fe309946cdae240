"""Collect and zip the files for a cluster: mrframe, a job, its modules and its requirements."""

import glob
import io
import os
import re
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from mrframe.errors import UsageError

Files = dict[str, Path]  # by their names in the archive

MAX_BYTES = 90 << 20  # the Jobs server takes 100 MiB a request
_PACKAGE = Path(__file__).parents[2]
_NOT_MODULES = ("__pycache__", "node_modules", "site-packages")
_NESTED_REQUIREMENTS = re.compile(r"(?:-r|--requirement)[\s=]*(.+)")


def own_files() -> Files:
    return {f"mrframe/{p.relative_to(_PACKAGE).as_posix()}": p for p in _everything(_PACKAGE)}


def job_files(job: Path, include: Sequence[str]) -> Files:
    """The job, what it could import from its own folder, and the paths or globs in `include`."""
    folder = job.parent
    paths = [job, *_modules(folder)]
    for pattern in include:
        matches = [pattern] if Path(pattern).exists() else glob.glob(pattern, recursive=True)  # noqa: PTH207
        if not matches:
            raise UsageError(f"nothing to include matches {pattern}")
        for match in (Path(os.path.abspath(match)) for match in matches):  # noqa: PTH100
            match = match.parent.resolve() / match.name
            if not match.is_relative_to(folder):
                raise UsageError(f"cannot include {match}: it is outside the job's folder {folder}")
            paths += _everything(match) if match.is_dir() else [match]
    return {path.relative_to(folder).as_posix(): path for path in paths}


def requirements(file: Path, above: tuple[Path, ...] = ()) -> tuple[list[str], Files]:
    """The lines of a pip requirements file, and the local wheels and archives that they name."""
    try:
        text = file.read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise UsageError(f"cannot read the requirements in {file}: {error.strerror}") from None
    lines: list[str] = []
    files: Files = {}
    above = (*above, file.resolve())
    for line in text.replace("\\\n", " ").splitlines():
        line = re.sub(r"(^|\s)#.*", "", line).strip()
        if nested := _NESTED_REQUIREMENTS.fullmatch(line):
            if (other := (file.parent / nested[1]).resolve()) not in above:
                more, their_files = requirements(other, above)
                lines += more
                files |= their_files
        elif re.fullmatch(r"[^:@]+\.(whl|tar\.gz|zip)", line):
            files[name := f"_requirements/{Path(line).name}"] = file.parent / line
            lines.append(f"${{RAY_RUNTIME_ENV_CREATE_WORKING_DIR}}/{name}")
        elif re.match(r"(-e\s*|--editable[\s=]*)?[./]|-c|--constraint", line):
            raise UsageError(
                f"{file} has {line!r}, but the cluster cannot see this disk: name a package, "
                "a URL or a wheel"
            )
        elif line:
            lines.append(line)
    return lines, files


def zipped(files: Files) -> bytes:
    """Zip reproducibly, so that a cluster which has the same files is not sent them again."""
    archive = io.BytesIO()
    try:
        sizes = {path: path.stat().st_size for path in files.values()}
        if (total := sum(sizes.values())) > MAX_BYTES:
            largest = max(sizes, key=sizes.__getitem__)
            raise UsageError(
                f"the job's files take {total >> 20} MiB, {largest} the most, but only "
                f"{MAX_BYTES >> 20} MiB can be sent: read data from a shared file system or a store"
            )
        with zipfile.ZipFile(archive, "w") as writer:
            for name, path in sorted(files.items()):
                entry = zipfile.ZipInfo(name)
                writer.writestr(entry, path.read_bytes(), zipfile.ZIP_DEFLATED)
    except OSError as error:
        raise UsageError(f"cannot send {error.filename}: {error.strerror}") from None
    return archive.getvalue()


def _modules(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Find Python files, stopping at a folder with none, so a job in a home folder sends little."""
    try:
        entries = [path for path in folder.iterdir() if path.stem.isidentifier()]
        sources = [path for path in entries if path.suffix == ".py" and path.is_file()]
        is_environment = (folder / "pyvenv.cfg").exists() or (folder / "conda-meta").exists()
    except OSError:
        return
    if above and (is_environment or not sources):
        return
    yield from sources
    for path in entries:
        named = path.name.isidentifier() and path.name not in _NOT_MODULES
        if named and path.is_dir() and path.resolve() not in (*above, _PACKAGE.resolve()):
            yield from _modules(path, (*above, folder.resolve()))


def _everything(folder: Path) -> list[Path]:
    def wanted(path: Path) -> bool:
        parts = path.relative_to(folder).parts
        return path.is_file() and not any(p == "__pycache__" or p.startswith(".") for p in parts)

    return sorted(filter(wanted, folder.rglob("*")))
