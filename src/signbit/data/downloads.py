"""Fetching the official data sets, once, into the user's cache."""

from dataclasses import dataclass
from pathlib import Path

from signbit.data import cifar, idx, svhn
from signbit.errors import SignbitError, needs_extra
from signbit.files import cache_folder


@dataclass(frozen=True)
class Source:
    """Where a data set is published, and the checksum of each of its files."""

    url: str
    checksums: dict[str, str]


def _idx_files(*checksums: str) -> dict[str, str]:
    names = [f"{name}.gz" for split in idx.FILES.values() for name in split]
    return dict(zip(names, checksums, strict=True))


SOURCES = {
    "mnist": Source(
        "https://ossci-datasets.s3.amazonaws.com/mnist/",
        _idx_files(
            "sha256:440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
            "sha256:3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
            "sha256:8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
            "sha256:f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
        ),
    ),
    "fashion-mnist": Source(
        "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/",
        _idx_files(
            "sha256:3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84",
            "sha256:a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845",
            "sha256:346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073",
            "sha256:67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5",
        ),
    ),
    "cifar10": Source(
        "https://www.cs.toronto.edu/~kriz/",
        {cifar.ARCHIVE: "sha256:c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd"},
    ),
    "svhn": Source(
        "http://ufldl.stanford.edu/housenumbers/",
        {
            svhn.TRAIN: "md5:e26dedcc434d2e4c54c9b2d4a06d8373",
            svhn.TEST: "md5:eb5a983be6a315427106f1b164d9cef3",
            svhn.EXTRA: "md5:a93ce644f1a588dc4d68dda5feec44a7",
        },
    ),
}


def fetch(name: str) -> Path:
    """The cache's folder for a data set, after downloading each file that is missing or damaged."""
    with needs_extra("train", f"downloading {name}"):
        import pooch
    source = SOURCES[name]
    folder = cache_folder() / name
    for file, checksum in source.checksums.items():
        try:
            pooch.retrieve(source.url + file, checksum, file, folder)
        except (OSError, ValueError) as error:
            cause = "its checksum is wrong"
            if isinstance(error, OSError):
                cause = error.strerror or type(error).__name__
            urls = "".join(f"\n  {source.url}{each}" for each in source.checksums)
            raise SignbitError(
                f"cannot download {file} ({cause}). Put these files in {folder}, "
                f"or name a folder that has them with --data:{urls}"
            ) from error
    return folder
