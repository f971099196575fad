"""Fetches the files that sources.tsv lists: python -m zoo.fetch FOLDER"""

import csv
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import quote

import click

from agent.support.download import download_now
from agent.support.errors import Failure

SOURCES = Path(__file__).with_name("sources.tsv")
MAX_FILE_BYTES = 64 * 2**20


@click.command()
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@click.option("--server", default="https://github.com", show_default=True, help="Or a mirror.")
@click.option("--sources", default=SOURCES, type=click.Path(exists=True, path_type=Path))
def main(folder: Path, server: str, sources: Path) -> None:
    """Fetch the zoo into FOLDER. Files that are there and whole are not fetched again."""

    def fetch(row: dict[str, str]) -> bool:
        # Unlike the raw content host, this address also leads to files kept in Git LFS.
        path = quote(f"{row['github_repo']}/raw/{row['revision']}/{row['path']}")
        url = f"{server.rstrip('/')}/{path}"
        try:
            download_now(url, folder / row["file"], row["sha256"], MAX_FILE_BYTES)
        except Failure as error:
            click.echo(f"{row['file']}: {error}", err=True)
            return False
        return True

    rows = list(csv.DictReader(sources.read_text("utf-8-sig").splitlines(), delimiter="\t"))
    with ThreadPoolExecutor(4) as pool:
        failed = list(pool.map(fetch, rows)).count(False)
    if failed:
        raise click.ClickException(f"{failed} of {len(rows)} files are missing; run it again")
    # It gives the licences, and tells make that the folder is whole.
    shutil.copyfile(sources, folder / SOURCES.name)
    click.echo(f"{len(rows)} files are in {folder}; {SOURCES.name} gives their licences")


if __name__ == "__main__":
    main()
