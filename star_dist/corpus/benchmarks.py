"""The public benchmarks of the two papers, from their published files to Parquet."""

import csv
import hashlib
import http.client
import io
import json
import urllib.request
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import pyarrow as pa
from pyarrow import parquet as pq

from star_dist.environment import persistent_location
from star_dist.errors import InputError, StarDistError
from star_dist.storage import Location

HOST = "https://raw.githubusercontent.com/"
DOWN = "Lackel/DOWN/92ffecf8827551c6d4555707c4255c89f90c8874/data/"
OOS_EVAL = "clinc/oos-eval/828f8093932c8fe6ca7936c3d2e52903b1c523de/data/"
SHORT_TEXTS = (
    "rashadulrakib/short-text-clustering-enhancement/f363b66e6fd51f9dd1db679d2a9ce55538ab9868/data/"
)
SECONDS_TO_ANSWER = 60

SHORT_DOMAINS = {"auto_and_commute": "auto", "kitchen_and_dining": "kitchen", "small_talk": "talk"}
TOPICS = "World Sports Business Sci/Tech"
TAGS = (
    "wordpress oracle svn apache excel matlab visual-studio cocoa osx bash spring hibernate scala "
    "sharepoint ajax qt drupal linq haskell magento"
)

Texts = Mapping[str, str]  # The published files' contents, by name


class File(NamedTuple):
    address: str  # Under HOST
    checksum: str  # SHA-256, or after "git:" git's id of the file

    @property
    def name(self) -> str:
        return self.address.rpartition("/")[2]

    def matches(self, content: bytes) -> bool:
        blob = hashlib.sha1(b"blob %d\0" % len(content) + content)
        return self.checksum in (hashlib.sha256(content).hexdigest(), f"git:{blob.hexdigest()}")


class Benchmark(NamedTuple):
    credit: str
    licence: str
    splits: dict[str, File]
    convert: Callable[[str, Texts], pa.Table]  # Takes a split's content, and the `extras`
    extras: tuple[File, ...] = ()


def _with_parents(content: str, parent: Callable[[str], str]) -> pa.Table:
    """The published protocol drops the 45 rows of HWU64's test file that have stray tabs."""
    _, *rows = csv.reader(io.StringIO(content), delimiter="\t")
    texts, fine = zip(*(row for row in rows if len(row) == 2), strict=True)
    return pa.table({"text": texts, "coarse": [parent(label) for label in fine], "fine": fine})


def _by_prefix(separator: str) -> Callable[[str, Texts], pa.Table]:
    return lambda content, _: _with_parents(content, lambda fine: fine.partition(separator)[0])


def _by_domain(content: str, extras: Texts) -> pa.Table:
    domains = json.loads(extras["domains.json"])
    parents = {intent: SHORT_DOMAINS.get(d, d) for d in domains for intent in domains[d]}
    return _with_parents(content, parents.__getitem__)


def _numbered(names: list[str]) -> Callable[[str, Texts], pa.Table]:
    """Return a converter for lines of a label's number, counted from 1, a tab and a text."""

    def convert(content: str, _: Texts) -> pa.Table:
        rows = [line.split("\t", 1) for line in content.split("\n") if line]
        fine = [names[int(number) - 1] for number, _ in rows]
        return pa.table({"text": [text.strip() for _, text in rows], "fine": fine})

    return convert


BENCHMARKS = {
    "hwu64": Benchmark(
        "HWU64: Liu et al., IWSDS 2019, in the split released with DOWN (An et al. 2024)",
        "CC BY 4.0",
        {
            "train": File(
                f"{DOWN}hwu64/train.tsv",
                "54dcdaf03a78e03f4430dcd32b67c571ba14990e733aefa7362b29062e0e226e",
            ),
            "test": File(
                f"{DOWN}hwu64/test.tsv",
                "97c0d08f5da7b8a972fe79a7ec2a5ce95ae7abc1dedd70d922cb8d7842add34d",
            ),
        },
        _by_prefix("_"),
    ),
    "clinc": Benchmark(
        "CLINC: Larson et al., EMNLP 2019, in the split released with DOWN (An et al. 2024)",
        "CC BY 3.0",
        {
            "train": File(
                f"{DOWN}clinc/train.tsv",
                "927bbeacbe134c524d1967196c3209d7e7fcd76e8de9ff24e43dc76ed5400dad",
            ),
            "test": File(
                f"{DOWN}clinc/test.tsv",
                "a056d1e4981d36c783cbee0dd6d055b48537a5eaca94b2cf44b34b1df83a1684",
            ),
        },
        _by_domain,
        extras=(
            File(
                f"{OOS_EVAL}domains.json",
                "b947b579d3b8e74b06f93b01083d8efaff2888b43a3e362533bd88a6e1211b3a",
            ),
        ),
    ),
    "wos": Benchmark(
        "WOS: Kowsari et al., ICMLA 2017, in the split released with DOWN (An et al. 2024)",
        "not confirmed",
        {
            "train": File(f"{DOWN}wos/train.tsv", "git:68c91140f75062a7e1e5170a6b0cb3c96960ed89"),
            "test": File(
                f"{DOWN}wos/test.tsv",
                "f32496f7712227d2d0d1754ac6f47791fe6752095fc1c032455ea837085f3e9b",
            ),
        },
        _by_prefix("."),
    ),
    "agnews": Benchmark(
        "AgNews: A. Gulli, and Zhang et al., NIPS 2015, in the sample released by Rakib et al.",
        "reported as non-commercial",
        {
            "all": File(
                f"{SHORT_TEXTS}agnewsdataraw-8000",
                "9a3ecfb3d5daef1cdef2fa1cc23d1f1c23784220116c39072d6d8422f5781c06",
            )
        },
        _numbered(TOPICS.split()),
    ),
    "stackoverflow": Benchmark(
        "StackOverflow: Xu et al. 2015, from Kaggle data, as released by Rakib et al.",
        "none stated",
        {
            "all": File(
                f"{SHORT_TEXTS}stackoverflow/stackoverflow_true_text",
                "e683a764d1c05828ee13828695fb273c3d61991b853af716da383061356e9ff5",
            )
        },
        _numbered(TAGS.split()),
    ),
}


def write_benchmark(name: str, out: str, source: str | None) -> Iterator[str]:
    """Download each split, or convert those that the folder `source` has. Yields what to say."""
    if name not in BENCHMARKS:
        raise InputError(f"There is no data set {name!r}. Give one of {', '.join(BENCHMARKS)}.")
    benchmark, folder = BENCHMARKS[name], persistent_location(out)
    if folder.is_file():
        raise InputError(f"{folder} is a file. Give a folder as --out.")
    copies, files = None, benchmark.splits
    if source is not None:
        copies = Location.parse(source)
        copies = copies / name if (copies / name).is_dir() else copies
        present = {split: file for split, file in files.items() if (copies / file.name).is_file()}
        files = present or files  # With none, the first is reported as missing.
    extras = {file.name: _read(file, copies) for file in benchmark.extras}
    tables = {split: benchmark.convert(_read(f, copies), extras) for split, f in files.items()}
    targets = {split: folder / f"{split}.parquet" for split in tables}
    for split, target in targets.items():
        if target.is_file() and target.read_bytes() != _parquet(tables[split]):
            raise InputError(f"{target} exists, with other content. Give another --out.")

    yield f"{benchmark.credit}\nLicence: {benchmark.licence}"
    for split, file in benchmark.splits.items():
        if split in tables:
            targets[split].write_bytes(_parquet(tables[split]))
            yield f"Wrote {len(tables[split]):,} rows to {targets[split]}."
        else:
            yield f"{copies} has no {file.name}, so {split}.parquet is left out."


def _parquet(table: pa.Table) -> bytes:
    content = io.BytesIO()
    pq.write_table(table, content)
    return content.getvalue()


def _read(file: File, copies: Location | None) -> str:
    url = HOST + file.address
    if copies is None:
        content = _download(url)
    elif (copies / file.name).is_file():
        content = (copies / file.name).read_bytes()
    else:
        raise InputError(f"{copies} has no {file.name}. Put a copy of {url} there.")
    if file.matches(content):
        return content.decode()
    if copies:
        raise InputError(
            f"{copies / file.name} is not the published file: its checksum differs. "
            f"Replace it with an unchanged copy of {url}."
        )
    raise StarDistError(f"What {url} sent is not the published file: its checksum differs.")


def _download(url: str) -> bytes:
    try:
        with urllib.request.urlopen(url, timeout=SECONDS_TO_ANSWER) as answer:
            return answer.read()
    except (OSError, http.client.HTTPException) as error:
        raise StarDistError(
            f"Cannot download {url}: {error}. Try again, or fetch it elsewhere and give its "
            "folder as --from."
        ) from None
