"""For MkDocs: the README is the site's first page, and files outside docs/ come along."""

import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).resolve().parents[1]
OUTSIDE = ("CHANGELOG.md", "examples/*.*", "videos/*", "experiments/results/*/*")


def on_files(files, config):
    files.append(File.generated(config, "index.md", abs_src_path=str(ROOT / "README.md")))
    for path in sorted(path for pattern in OUTSIDE for path in ROOT.glob(pattern)):
        name = path.relative_to(ROOT).as_posix()
        files.append(File.generated(config, name, abs_src_path=str(path)))
    return files


def on_page_markdown(markdown, **_):
    return re.sub(r"(\]\(|\]: )(\.\./|docs/)", r"\1", markdown)
